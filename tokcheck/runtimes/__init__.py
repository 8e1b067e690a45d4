"""What each runtime makes of an `Artifact`: defaults, overrides, stop tokens and ids."""
