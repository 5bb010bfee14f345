"""The language server. It keeps the editor's texts, and leaves all judgement to the API."""

NOT_CHECKED = "not-checked"
"""The code of a finding that says why there are no others. A command exits with 2 there."""
