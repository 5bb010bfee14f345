"""From a spec to a Plan: expanding blocks, propagating shapes, and counting."""
