"""Single modules of the `gguf` package.

Importing the package also imports every tokenizer library that it finds, which can take longer than a whole check.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from functools import cache
from types import ModuleType

_ALIAS = "_tokcheck_gguf"


@cache
def gguf_module(name: str) -> ModuleType:
    if _ALIAS not in sys.modules:
        found = None if "gguf" in sys.modules else importlib.util.find_spec("gguf")
        package = ModuleType(_ALIAS)
        places = found.submodule_search_locations if found else importlib.import_module("gguf").__path__
        package.__path__ = list(places or ())
        sys.modules.setdefault(_ALIAS, package)
    return importlib.import_module(f"{_ALIAS}.{name}")
