"""Chat templates, rendered as transformers does in a bounded child process."""
