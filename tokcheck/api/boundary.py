"""The decorator of every public function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tokcheck.model.errors import TokcheckError, internal_error

P = ParamSpec("P")
T = TypeVar("T")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Turns any other exception into a `TokcheckError`, so that callers have one type to catch."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return function(*arguments, **options)
        except TokcheckError:
            raise
        except MemoryError as error:
            raise TokcheckError("out of memory") from error
        except Exception as error:
            raise internal_error(error) from error

    return guarded
