"""From scheduled stages to scalar loops."""
