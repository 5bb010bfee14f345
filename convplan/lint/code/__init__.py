"""Linting a model that is Python code: findings at its lines, and help in its framework's words."""
