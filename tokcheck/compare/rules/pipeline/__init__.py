"""Rules about how text is normalized, split and prefixed on its way to the vocabulary."""
