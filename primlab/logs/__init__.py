"""A log of oneDNN: where its time went, and what can be done about that."""
