"""llama.cpp's dialect of Jinja. It differs from Python's at every level, down to the lexer, so it is interpreted."""
