"""Ops, types and verifiers. Nothing here imports the rest of actc."""
