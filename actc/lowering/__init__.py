"""From arrays to loops, vectors and C."""
