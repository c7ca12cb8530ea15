"""Runs a user's function inside a trace, as the region of a loop or a derivative."""
