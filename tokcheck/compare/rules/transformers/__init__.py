"""Rules about a folder as transformers, and the programs that build on it, read it."""
