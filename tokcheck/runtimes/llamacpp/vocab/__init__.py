"""How llama.cpp loads the vocabulary of a GGUF."""
