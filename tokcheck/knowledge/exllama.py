"""Facts about exllamav2 0.3.2 and exllamav3. They were read from the source: neither tool was run."""

# The rope scaling types that both know. `none` is tokcheck's name for no scaling.
ROPE_TYPES = ("none", "linear", "yarn", "llama3", "longrope", "mrope", "proportional")
# The first version of exllamav2 that knows `longrope` by that name, and not only as `su`.
FIRST_WITH_LONGROPE = (0, 1, 7)
