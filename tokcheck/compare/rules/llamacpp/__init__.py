"""Rules about llama.cpp and its converter."""
