"""What llama.cpp's converter will make of a folder, under the transformers 4 that it pins."""
