"""Plans edits and writes them to disk. Keep this file empty: `tokcheck.fix` is also a function."""
