"""How a write ends: with what was written, or with a `WriteError`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tokcheck.model.errors import ReadError, WriteError
from tokcheck.sources.local import describe_os_error

CHANGED_SINCE_READ = "it has changed since it was read; run the command again"


@dataclass(frozen=True)
class Written:
    paths: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


@contextmanager
def as_write_error(path: object) -> Iterator[None]:
    try:
        yield
    except ReadError as error:
        raise WriteError(error.path, error.cause) from error
    except OSError as error:
        where = f" ({error.filename})" if isinstance(error.filename, str) and error.filename != str(path) else ""
        raise WriteError(str(path), describe_os_error(error) + where) from error
