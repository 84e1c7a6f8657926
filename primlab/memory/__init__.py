"""Data types, tags, memory descriptors, masks and buffers."""
