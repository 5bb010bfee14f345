"""Help in the words of a spec, and the edits to its text that have been verified."""
