"""The caller's arguments and tables as validated design matrices."""
