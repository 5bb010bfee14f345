"""Running the user's Python so that it does no harm. docs/architecture.md has the plan."""
