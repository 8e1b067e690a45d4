"""The texts on which two tokenizers are tried, and the search among them for a counterexample."""
