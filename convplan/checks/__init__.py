"""Checking a network with its variants or its marks, and applying the fixes."""
