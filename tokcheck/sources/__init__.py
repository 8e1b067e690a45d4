"""The places that a model can be read from: this computer, the Hub and Ollama's store. Each gives blobs."""
