"""Neural network primitives."""
