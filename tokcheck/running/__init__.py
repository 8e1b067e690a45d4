"""Runs a model and its reference on the same ids, and measures where they part."""
