"""Facts about other projects and about model families, as tables. One module an upstream."""
