"""The language server. It keeps the editor's texts, and leaves all judgement to the API."""
