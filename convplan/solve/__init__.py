"""Searches: for input sizes, for one layer, for a fit to limits, and for a first draft."""
