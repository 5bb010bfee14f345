"""Writing Keras source."""
