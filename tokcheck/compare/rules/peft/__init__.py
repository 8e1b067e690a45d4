"""An adapter together with its base, as they will be loaded."""
