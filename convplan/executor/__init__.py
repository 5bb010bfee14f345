"""Runs a network in NumPy, as a second opinion on its plan."""
