"""Rules about llama2.c."""
