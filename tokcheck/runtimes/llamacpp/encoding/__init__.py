"""How llama.cpp encodes and decodes text with a loaded vocabulary."""
