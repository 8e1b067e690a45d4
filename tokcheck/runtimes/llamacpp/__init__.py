"""A model of llama.cpp's vocabulary loader, encoder and decoder, exact on damaged vocabularies too."""
