"""The linear-time solver."""
