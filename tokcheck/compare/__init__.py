"""The rules and the probe search. Keep this file empty: `tokcheck.compare` is also a function."""
