"""Choosing hyperparameters: for one layer, within limits, or for a new network."""
