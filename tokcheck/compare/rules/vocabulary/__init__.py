"""Rules about the tokens, their types, scores and merges."""
