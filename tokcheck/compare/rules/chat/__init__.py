"""Rules about chat templates and the prompts that they make."""
