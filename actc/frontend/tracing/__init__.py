"""The state of a trace, and the values that a function is run on. It knows no NumPy function."""
