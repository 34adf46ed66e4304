"""The reference solver: a space's symbolic kernel and derived equations, in arbitrary precision."""
