"""From values to memory."""
