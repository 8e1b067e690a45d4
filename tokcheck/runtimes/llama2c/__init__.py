"""llama2.c's files, as its `run.c` uses them."""
