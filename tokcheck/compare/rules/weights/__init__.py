"""Rules that read tensors."""
