"""Plans edits and writes them to disk. Keep this file empty, because the function `tokcheck.fix` hides it."""
