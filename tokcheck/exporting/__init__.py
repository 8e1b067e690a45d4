"""Writes a tokenizer in any format: one `Description` of it, and one writer for each format."""
