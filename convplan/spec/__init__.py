"""A spec as a document: reading and writing it, its models, expressions and positions."""
