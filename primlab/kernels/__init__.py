"""The implementations of the primitives, by engine."""
