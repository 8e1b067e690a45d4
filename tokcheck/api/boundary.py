"""What every public function does on the way in and out."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tokcheck.model.errors import TokcheckError, internal_error
from tokcheck.sources.hub_pins import pinning

P = ParamSpec("P")
T = TypeVar("T")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Raises only `TokcheckError`."""

    def pinned(*arguments: P.args, **options: P.kwargs) -> T:
        with pinning():
            return function(*arguments, **options)

    @functools.wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            # In a copy of the context, so that no setting of an interrupted call can outlive it.
            return contextvars.copy_context().run(pinned, *arguments, **options)
        except TokcheckError:
            raise
        except MemoryError as error:
            raise TokcheckError("out of memory") from error
        except Exception as error:
            raise internal_error(error) from error

    return guarded
