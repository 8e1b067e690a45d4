"""The shape and position settings of a model, whichever format states them."""
