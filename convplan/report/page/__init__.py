"""The HTML page, and the table that a notebook shows."""
