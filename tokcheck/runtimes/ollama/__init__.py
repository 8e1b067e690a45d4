"""A GGUF with the template and the stop strings that Ollama lays over it."""
