"""Writes an edited model so that a crash at any point loses nothing. docs/reference/undo-format.md explains how."""
