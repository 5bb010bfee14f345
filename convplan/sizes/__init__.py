"""Which input sizes work: for `solve input`, and for the linter's help."""
