"""Spells an `Edit` in the documents of each format, in memory."""
