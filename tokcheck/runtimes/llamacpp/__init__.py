"""A GGUF as llama.cpp runs it. The vocabulary loader, encoder and decoder match it on damaged files too."""
