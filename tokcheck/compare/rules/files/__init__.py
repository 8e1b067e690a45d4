"""Rules about whether the files are whole, load, and agree with each other."""
