"""Maps one vocabulary to another, and says what the two models can do together."""
