"""Facts about other projects, as tables in a module for each. Model families and networks are in families.py."""
