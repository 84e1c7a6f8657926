"""Checking results and timing them."""
