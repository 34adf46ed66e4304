"""Readers of data files and writers of result files."""
