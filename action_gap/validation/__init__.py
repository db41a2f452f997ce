"""Checks of values against logged outcomes, with no simulator. Errors are clustered by episode."""
