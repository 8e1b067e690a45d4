"""A model folder, as transformers loads it."""
