"""The tracer, the NumPy rules, the transformations and kernels.

The modules beside the folders hold the public functions. Pickled kernels name them, so they stay here.
"""
