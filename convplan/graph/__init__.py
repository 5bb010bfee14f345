"""The one form of a network: layers, the tensors between them, and how shapes pass through.

A spec is expanded into a Graph and a model is read into one. Everything else starts from there.
"""
