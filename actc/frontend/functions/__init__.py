"""Runs a user's function inside a trace: its stand-ins, and the regions of loops and derivatives."""
