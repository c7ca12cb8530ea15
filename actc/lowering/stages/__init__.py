"""From arrays to kernels: what is stored, what runs together, and which of those are the same."""
