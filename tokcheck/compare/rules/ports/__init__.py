"""Rules about a tokenizer of the user's own, which is known only by its answers."""
