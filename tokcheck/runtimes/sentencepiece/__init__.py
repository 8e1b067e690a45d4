"""A tokenizer.model, as the `sentencepiece` library runs it."""
