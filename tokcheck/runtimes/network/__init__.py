"""A model's settings and tensors, in the same terms for every runtime."""
