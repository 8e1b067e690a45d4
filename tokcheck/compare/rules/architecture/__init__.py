"""Rules about the network's name, sizes and position settings."""
