"""The public functions, a module per feature. `convplan` itself exports them."""
