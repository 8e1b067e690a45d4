"""Rules about a fine-tune before it is trained or merged: its training set and its adapter."""
