"""The `workbench` command. Its modules import heavy libraries lazily, so that it starts quickly."""
