"""A tiktoken file or a tekken.json, as the `tiktoken` library runs it."""
