# Both run on every commit, since a file that is deleted may be one that a network needs.
- id: convplan
  name: convplan
  description: Check the shapes, limits and design of network specs.
  entry: convplan check --hook specs --quiet
  language: python
  types: [toml]
  always_run: true
  require_serial: true

# It runs the marked files, so it needs the project's own environment, with convplan installed there.
- id: convplan-python
  name: convplan (Python models)
  description: Check the PyTorch and Keras models that have a convplan comment above them.
  entry: convplan check --hook python --quiet
  language: system
  always_run: true
  require_serial: true
