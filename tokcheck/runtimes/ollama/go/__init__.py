"""The part of Go's `text/template` that Ollama's templates use. Anything else raises `UnsupportedError`."""
