"""Engines, dispatch, primitive descriptors, primitives and jobs."""
