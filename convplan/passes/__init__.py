"""Rewrites from graph to graph, which all readers, exporters, targets and `diff` share."""
