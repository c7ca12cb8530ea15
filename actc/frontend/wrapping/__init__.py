"""What the PyTorch and JAX wrappers build on."""
