"""Writes an Ollama template that gives the prompts of a Jinja template, by looking at what that one renders."""
