"""From scalar loops to vector loops of the operations that targets have."""
