"""Pictures of a plan: its steps, their places on a grid, and SVG, Mermaid or DOT made of them."""
