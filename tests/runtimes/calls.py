"""Finds the functions of a package that some work never calls."""

import inspect
import sys
from pathlib import Path
from types import CodeType


def _functions_in(code):
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        is_function = inner.co_flags & inspect.CO_NEWLOCALS and not inner.co_name.startswith("<")
        if is_function:
            yield inner
        yield from _functions_in(inner)


def _place(code):
    return Path(code.co_filename), code.co_firstlineno, code.co_name


def never_called(package, work):
    called = set()
    sys.setprofile(lambda frame, *_: called.add(frame.f_code))
    try:
        work()
    finally:
        sys.setprofile(None)
    files = Path(package.__file__).parent.glob("*.py")
    written = {_place(code) for file in files for code in _functions_in(compile(file.read_bytes(), file, "exec"))}
    return sorted(f"{file.name}: {name}" for file, _, name in written - set(map(_place, called)))
