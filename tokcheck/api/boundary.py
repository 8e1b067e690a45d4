"""What every public function does on the way in and out."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tokcheck.model.errors import TokcheckError, internal_error
from tokcheck.sources.hub_pins import pinning

P = ParamSpec("P")
T = TypeVar("T")


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Raises only `TokcheckError`, and pauses the collector, which would walk a million strings again and again."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **options: P.kwargs) -> T:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with pinning():
                return function(*arguments, **options)
        except TokcheckError:
            raise
        except MemoryError as error:
            raise TokcheckError("out of memory") from error
        except Exception as error:
            raise internal_error(error) from error
        finally:
            if was_collecting:
                gc.enable()

    return guarded
