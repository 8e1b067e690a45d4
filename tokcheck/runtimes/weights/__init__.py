"""Tensor data, read by the row."""
