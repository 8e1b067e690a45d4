"""Small changes to the text of a Jinja template. None is sure to be right: the rules try each before offering it."""
