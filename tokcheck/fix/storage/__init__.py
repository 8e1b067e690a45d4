"""Writes an edited model to disk so that a crash at any point loses nothing. docs/undo-format.md explains how."""
