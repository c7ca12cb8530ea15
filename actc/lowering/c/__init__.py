"""Prints vector loops as C."""
