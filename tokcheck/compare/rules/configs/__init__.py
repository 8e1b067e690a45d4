"""Rules on the side files of a folder: what they name, what they lack, and how two folders' differ."""
