"""Every exception that leaves the library."""

from __future__ import annotations

from tokcheck.model.credentials import without_credentials, without_credentials_in


class TokcheckError(Exception):
    """Base of everything that tokcheck raises."""


class UsageError(TokcheckError):
    """An argument makes no sense: an unknown rule, a value that would not load, a missing extra."""


class FileError(TokcheckError):
    """Something is wrong with the file at `path`."""

    def __init__(self, path: str, cause: str) -> None:
        path, cause = without_credentials(str(path)), without_credentials_in(cause)
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class ReadError(FileError):
    """An input is missing, unreadable, in an unknown format or past a limit."""


class MissingFileError(ReadError):
    """One file of a model names another that is not there."""


class LfsPointerError(ReadError):
    """Git LFS left a small pointer in place of the file."""


class MalformedTextError(ReadError):
    """A text file is truncated, or is not valid JSON."""


class ServerError(ReadError):
    """A server is down, too slow, refuses a request or answers nonsense. `path` is its address."""


class PortError(ReadError):
    """A tokenizer of the user's own does not start, dies, hangs or answers nonsense. `path` is its name."""


class RunError(FileError):
    """`--run` could not try this model. That is no finding."""


class WriteError(FileError):
    """An output could not be written. The original is intact, or `tokcheck undo` restores it."""


class EncodeError(TokcheckError):
    """The runtime would refuse the tokenizer, or fail on this text."""


class RunawayError(EncodeError):
    """The tokenizer made its library abort, or run past the limits."""


class UnsupportedError(TokcheckError):
    """tokcheck cannot reproduce this behaviour exactly, and does not approximate it."""


class ChangedError(FileError, UnsupportedError):
    """A file is no longer as it was when it was opened. A rule that needs more of it is skipped."""


class WorkerError(TokcheckError):
    """A child process could not start, was killed or stalled. That says nothing about the model."""


class EditError(TokcheckError):
    """The format cannot hold this edit, or the file does not hold the value that the edit expects."""


def internal_error(error: Exception) -> TokcheckError:
    return TokcheckError(f"internal error, please report it: {type(error).__name__}: {error}")
