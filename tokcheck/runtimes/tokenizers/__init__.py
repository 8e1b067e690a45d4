"""A tokenizer.json, as the `tokenizers` library runs it."""
