"""What spans many files: folders, and the history of a git repository."""
