"""What llama-server does between a chat request and its prompt."""
