"""Findings beyond shape errors, and fixes that have been tried."""
