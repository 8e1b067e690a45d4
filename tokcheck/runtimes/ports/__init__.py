"""A tokenizer of the user's own: a program, a function or an object. It shows nothing but what it answers."""
