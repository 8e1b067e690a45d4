"""Bytes to `Artifact`, one module a format. Readers record what is declared and where, and judge nothing."""
