"""Applies an `Edit` to the documents of each format, in memory."""
