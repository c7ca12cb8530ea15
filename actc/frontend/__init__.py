"""The tracer, the NumPy rules, the transformations and kernels."""
