- id: convplan
  name: convplan
  description: Check the shapes, limits and design of convolutional network specs.
  entry: convplan check --only-specs --quiet
  language: python
  types: [toml]
  require_serial: true
