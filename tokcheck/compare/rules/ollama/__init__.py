"""Rules about Ollama's Modelfile, templates and repairs."""
