"""Prepares a training set as a trainer would, and counts what is wrong with its rows."""
