"""The text formats of oneDNN: benchdnn lines and batch files, and verbose lines."""
