"""IR to IR, above the level of loops."""
