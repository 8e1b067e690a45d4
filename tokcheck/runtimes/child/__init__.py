"""Child processes, in which a library or a template can crash without harm to the caller."""
