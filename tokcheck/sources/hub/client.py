"""Every call to huggingface_hub, with a limited number of retries and an error that names the cause.

Only calls that its 0.36 and its current versions share are used, because llama.cpp's converter pins transformers 4,
which needs a version below 1. They raise the exceptions of three HTTP libraries: requests, httpx and httpx2.
"""

from __future__ import annotations

import logging
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urljoin, urlsplit

import huggingface_hub as hub
import huggingface_hub.utils
from huggingface_hub import constants

from tokcheck.model.blob import FetchError
from tokcheck.model.display import count, escape, shorten
from tokcheck.model.errors import FileError, ReadError
from tokcheck.sources.hub.names import MAIN, HubName
from tokcheck.version import __version__

T = TypeVar("T")
_utils: Any = huggingface_hub.utils
_CALLER: dict[str, Any] = {"library_name": "tokcheck", "library_version": __version__}
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT = constants.HF_HUB_DOWNLOAD_TIMEOUT
_CHUNK_BYTES = 1 << 16

_PAUSES = (0.2, 1.0)  # seconds before each retry
_LONGEST_WAIT = 30  # seconds; a longer rate limit is reported instead
_TEMPORARY_STATUSES = (500, 502, 503, 504)
_NO_LISTING_STATUSES = (400, 403, 404, 405, 501)

NOT_CACHED = "not in the Hub cache, and HF_HUB_OFFLINE is set"
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
IF_PRIVATE = f"if it is private, {_LOG_IN}"
NO_REPOSITORY = f"no such repository on the Hub; {IF_PRIVATE}"
_CAUSE_BY_ERROR_CODE = {
    "GatedRepo": f"the repository is gated: accept its terms on its page, then {_LOG_IN}",
    "RevisionNotFound": "the repository has no such branch, tag or commit",
    "EntryNotFound": "no such file in the repository",
}
# The HTTP libraries share no exception classes, so these go by the classes' names.
_CAUSE_BY_CLASS_NAME = {
    "Timeout": "the server timed out; HF_HUB_DOWNLOAD_TIMEOUT sets the seconds to wait",
    "SSL": "no secure connection to the server could be made; check its certificate and any proxy",
    "Protocol|IncompleteRead|ChunkedEncoding|ReadError|Reset": "the server's response was cut short",
    "Connect|Proxy": "the Hub cannot be reached; with HF_HUB_OFFLINE=1 the cache is read instead",
}


class Commit(NamedTuple):
    id: str
    date: str
    title: str


class HubRefusedError(FetchError):
    """The server answered with an error status."""

    status: int
    error_code: str  # the Hub's own, which other servers do not send


class NoRepositoryError(HubRefusedError):
    """The repository does not exist, or is private. The Hub does not say which."""


def is_offline() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


def list_repository(remote: HubName) -> tuple[str, list[str]] | None:
    """The commit that the revision stands for, and its files. None if the server is a mirror that lists no files."""

    def ask() -> tuple[str, list[str]] | None:
        revision = None if remote.revision == MAIN else remote.revision
        with quietly(), suppress(ValueError, TypeError, KeyError, AttributeError):  # the reply is not a listing
            info = hub.HfApi(**_CALLER).model_info(remote.repo, revision=revision, timeout=_TIMEOUT)
            if info.sha and _COMMIT.fullmatch(info.sha) and info.siblings is not None:
                return info.sha, [str(file.rfilename) for file in info.siblings]
        return None

    try:
        return retrying(str(remote), ask)
    except HubRefusedError as error:
        if error.status in _NO_LISTING_STATUSES and not error.error_code:
            return None
        raise


def list_commits(repository: str) -> list[Commit]:
    """The newest first. None are known offline, or from a mirror that keeps no history."""

    def ask() -> list[Commit]:
        with quietly():
            commits = hub.HfApi(**_CALLER).list_repo_commits(repository)
        return [Commit(it.commit_id, it.created_at.date().isoformat(), it.title) for it in commits]

    with suppress(FileError):
        return [] if is_offline() else [it for it in retrying(repository, ask, ()) if _COMMIT.fullmatch(it.id)]
    return []


def locate(remote: HubName, revision: str) -> hub.HfFileMetadata:
    """A file's commit, size and address. A CDN can bind the address to a `Range`, so the request has none."""
    url = hub.hf_hub_url(remote.repo, remote.path, revision=revision)

    def ask() -> hub.HfFileMetadata:
        with quietly():
            # By default the library asks for a description for its Xet client, which need not hold an address.
            return hub.get_hf_file_metadata(url, timeout=_TIMEOUT, headers={"Accept": "*/*"}, **_CALLER)

    found = retrying(str(remote), ask)
    return replace(found, location=urljoin(url, found.location))


def commit_with(remote: HubName, revision: str) -> str | None:
    """The commit that `revision` stands for, if it has the file."""
    try:
        commit = locate(remote, revision).commit_hash or revision
    except HubRefusedError as error:
        if error.status == 404 and error.error_code in ("", "EntryNotFound"):
            return None
        raise
    if not _COMMIT.fullmatch(commit):
        raise FetchError(str(remote), "the server names no commit, so it is not a Hub; check HF_ENDPOINT")
    return commit


@contextmanager
def stream_range(url: str, start: int, end: int) -> Iterator[tuple[Any, Iterator[bytes]]]:
    """The response and its body, which is transferred only as it is read."""
    # The token goes to the Hub alone. The HTTP libraries drop it when they are redirected to another host.
    is_hub = urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]
    headers = _utils.build_hf_headers(token=None if is_hub else False, **_CALLER)
    headers |= {"Accept-Encoding": "identity", "Range": f"bytes={start}-{end - 1}"}
    session: Any = hub.get_session()
    options = {"headers": headers, "timeout": _TIMEOUT}
    if hasattr(session, "build_request"):  # httpx
        with session.stream("GET", url, follow_redirects=True, **options) as response:
            yield response, response.iter_bytes(_CHUNK_BYTES)
    else:
        with session.get(url, stream=True, **options) as response:
            yield response, response.iter_content(_CHUNK_BYTES)


def may_be_resumed(size: int) -> bool:
    """Whether `download` may send a `Range` for a file of this size, after a broken connection.

    The library renews its allowance of retries with each chunk that arrives. If a server ignores `Range` and cuts
    every reply after the first chunk, that goes on without end.
    """
    return size > constants.DOWNLOAD_CHUNK_SIZE


def download(remote: HubName, commit: str) -> str:
    """Puts the file into the cache, and returns its path there."""

    def fetch() -> str:
        with quietly():
            return str(hub.hf_hub_download(remote.repo, remote.path, revision=commit, **_CALLER))

    return retrying(str(remote), fetch, _PAUSES[:1])  # the library has retried most failures already


def cached_path(remote: HubName, commit: str) -> str | None:
    path = hub.try_to_load_from_cache(remote.repo, remote.path, revision=commit)
    return path if isinstance(path, str) else None


def list_cached(remote: HubName) -> tuple[str, list[str]]:
    """The commit that the revision last stood for, and those of its files that the cache holds."""
    try:
        # With every file ignored, the library accepts a snapshot that lacks some.
        found = hub.snapshot_download(remote.repo, revision=remote.revision, local_files_only=True, ignore_patterns="*")
    except (OSError, ValueError) as error:
        raise ReadError(str(remote), NOT_CACHED) from error
    folder = Path(found)
    return folder.name, [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def remember_revision(remote: HubName, commit: str, cached: str) -> None:
    """Records the branch's commit for offline mode. The library does not, when a file is asked for by commit."""
    repository = Path(cached).parents[remote.path.count("/") + 2]  # REPOSITORY/snapshots/COMMIT/PATH
    reference = repository / "refs" / remote.revision
    with suppress(OSError):  # the cache may be read-only
        if remote.revision != commit and not (reference.exists() and reference.read_bytes() == commit.encode()):
            reference.parent.mkdir(parents=True, exist_ok=True)
            partial = repository / f".ref-{os.getpid()}"
            partial.write_text(commit)
            partial.replace(reference)


@contextmanager
def quietly() -> Iterator[None]:
    """Silences the library's warnings and progress bars, and then gives the host program its settings back."""
    logger = logging.getLogger("huggingface_hub")
    bars = [f"{logger.name}.{name}" for name in ("http_get", "xet_get")]
    enabled, level = [bar for bar in bars if not _utils.are_progress_bars_disabled(bar)], logger.level
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logger.setLevel(logging.CRITICAL)
        for bar in enabled:
            _utils.disable_progress_bars(bar)
        try:
            yield
        finally:
            logger.setLevel(level)
            for bar in enabled:
                _utils.enable_progress_bars(bar)


def retrying(name: str, action: Callable[[], T], pauses: Sequence[float] = _PAUSES) -> T:
    """Runs `action` again after a failure that may pass. `name` is the file or repository to name in an error.

    The library's `http_backoff` does not cover listings or a body that breaks off, and waits as long as it is told.
    """
    try:
        return action()
    except (FileError, MemoryError):
        raise
    except Exception as error:
        explained, wait = _explain(name, error)
        if not pauses or wait is None or wait > _LONGEST_WAIT:
            raise explained from error
    time.sleep(wait + pauses[0])
    return retrying(name, action, pauses[1:])


def _explain(name: str, error: BaseException) -> tuple[FetchError, int | None]:
    """Our error, and the seconds to wait before a retry, or None if a retry cannot help.

    The exception's own text is never shown, since it can hold a signed address or the token.
    """
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for link in chain:
        response = getattr(link, "response", None)
        if response is not None and response.status_code >= 400:
            has_token = "authorization" in response.request.headers
            return _explain_refusal(name, response.status_code, response.headers, has_token)
    class_names = " ".join(type(link).__name__ for link in chain)
    for pattern, text in _CAUSE_BY_CLASS_NAME.items():
        if re.search(pattern, class_names):
            return FetchError(name, text), 0
    if isinstance(error, OSError) and error.strerror:
        return FetchError(name, f"the Hub cache cannot be used: {error.strerror.lower()}"), None
    return FetchError(name, f"the download failed ({type(error).__name__})"), None


def _explain_refusal(
    name: str, status: int, headers: Mapping[str, str], has_token: bool
) -> tuple[FetchError, int | None]:
    code, error_type = headers.get("x-error-code", ""), HubRefusedError
    wait = 0 if status in _TEMPORARY_STATUSES else None
    # To a user whom it knows, the Hub answers 404 for a missing repository and 403 for a gated one.
    if status == 401 and has_token:
        cause = f"the Hub refused the access token, which may have expired or been revoked: {_LOG_IN}"
    elif code in _CAUSE_BY_ERROR_CODE:
        cause = _CAUSE_BY_ERROR_CODE[code]
    elif code == "RepoNotFound" or status == 401:
        cause, error_type = NO_REPOSITORY, NoRepositoryError
    elif status == 429:
        wait = _rate_limit_seconds(headers)
        when = f"in {count(wait, 'second')}" if wait else "later"
        cause = f"the Hub is rate-limiting these requests: try again {when}, or {_LOG_IN}"
    else:
        message = escape(shorten(headers.get("x-error-message", ""), 200))
        cause = f"the server answered with HTTP {status}" + (message and f": {message}")
    error = error_type(name, cause)
    error.status, error.error_code = status, code
    return error, wait


def _rate_limit_seconds(headers: Mapping[str, str]) -> int:
    """The Hub sends `RateLimit: "api";r=0;t=55`, where `t` is the seconds left. Mirrors may send `Retry-After`."""
    found = re.search(r"\bt *= *(\d{1,9})", headers.get("ratelimit", ""))
    found = found or re.fullmatch(r"(\d{1,9})", headers.get("retry-after", ""))
    return int(found[1]) if found else 0
