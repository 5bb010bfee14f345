- id: convplan
  name: convplan
  description: Check the shapes, limits and design of network specs.
  entry: convplan check --only-specs --quiet
  language: python
  types: [toml]
  require_serial: true

# It runs the marked files, so it needs the project's own environment, with convplan installed there.
- id: convplan-python
  name: convplan (Python models)
  description: Check the PyTorch and Keras models that have a convplan comment above them.
  entry: convplan check --only-specs --quiet
  language: system
  types: [python]
  require_serial: true
