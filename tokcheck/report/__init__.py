"""Turns results into text. `cards` and `summary` hold the wording that the formats share."""
