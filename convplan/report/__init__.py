"""Plans and findings as text, tables, data formats and pictures."""
