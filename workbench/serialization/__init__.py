"""Saving and loading of spaces and fits. docs/saving.md describes the format."""
