"""Stores an artifact that was edited in memory: as a copy, or in place with a way back."""

from tokcheck.fix.copying import write_copy
from tokcheck.fix.in_place import write_in_place
from tokcheck.fix.undoing import undo
from tokcheck.fix.written import Written

__all__ = ["Written", "undo", "write_copy", "write_in_place"]
