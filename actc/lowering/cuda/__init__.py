"""The target `cuda`: another schedule and another printer for the same stages."""
