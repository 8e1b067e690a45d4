"""Requests through huggingface_hub's session, which is one of requests before its 1.0 and of httpx since."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import huggingface_hub.utils
from huggingface_hub import constants

from tokcheck.model.blob import FetchError
from tokcheck.model.display import escape, shorten
from tokcheck.model.errors import FileError
from tokcheck.version import __version__

_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 10
_PASSING_FAULTS = (500, 502, 503, 504)
_PAUSES = (0.2, 1.0)
_CHUNK_BYTES = 1 << 16
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
NO_REPOSITORY = f"no such repository on the Hub; if it is private, {_LOG_IN}"
_CAUSES = {
    "GatedRepo": f"the repository is gated: accept its terms on its page, then {_LOG_IN}",
    "RepoNotFound": NO_REPOSITORY,
    "RevisionNotFound": "the repository has no such branch, tag or commit",
    "EntryNotFound": "no such file in the repository",
}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]  # in any case
    url: str  # after redirects
    chunks: Iterator[bytes]

    @property
    def error_code(self) -> str:
        return self.headers.get("x-error-code", "")

    def number(self, header: str) -> int | None:
        text = self.headers.get(header, "")
        return int(text) if text.isdecimal() and len(text) < 20 else None

    def body(self, most: int) -> bytes:
        """Stops once it is past `most`, whatever the server has yet to send."""
        data = bytearray()
        for chunk in self.chunks:
            data += chunk
            if len(data) > most:
                break
        return bytes(data)

    def require_success(self, name: str) -> None:
        if self.status >= 300:
            raise FetchError(name, describe_refusal(self.status, self.headers))


@contextmanager
def request(name: str, method: str, url: str, headers: Mapping[str, str] | None = None) -> Iterator[Reply]:
    """The body is read only on demand. `name` is for errors."""
    pauses = list(_PAUSES)
    with explaining(name):
        for _ in range(_MOST_REDIRECTS + len(pauses)):
            with _send(method, url, {**_identity(url), **(headers or {})}) as response:
                status, answer = response.status_code, response.headers
                is_described = method == "HEAD" and "x-linked-size" in answer
                if status in _REDIRECTS and "location" in answer and not is_described:
                    url = urljoin(url, answer["location"])
                elif status in _PASSING_FAULTS and pauses:
                    time.sleep(pauses.pop(0))
                else:
                    chunks = getattr(response, "iter_bytes", None) or response.iter_content
                    yield Reply(
                        200 if status in _REDIRECTS and is_described else status, answer, url, chunks(_CHUNK_BYTES)
                    )
                    return
    raise FetchError(name, "the server redirects without end")


def _identity(url: str) -> dict[str, str]:
    """The token goes to the endpoint alone, not to the storage to which it redirects."""
    utils: Any = huggingface_hub.utils
    is_endpoint = urlsplit(url)[:2] == urlsplit(constants.ENDPOINT)[:2]
    token = None if is_endpoint else False
    headers = utils.build_hf_headers(token=token, library_name="tokcheck", library_version=__version__)
    return {**headers, "Accept-Encoding": "identity"}


def _send(method: str, url: str, headers: dict[str, str]) -> Any:
    session: Any = huggingface_hub.get_session()
    options = {"headers": headers, "timeout": constants.HF_HUB_DOWNLOAD_TIMEOUT}
    if hasattr(session, "build_request"):
        response = session.stream(method, url, follow_redirects=False, **options)
    else:
        response = session.request(method, url, allow_redirects=False, stream=True, **options)
    return response


@contextmanager
def explaining(name: str) -> Iterator[None]:
    try:
        yield
    except (FileError, MemoryError):
        raise
    except Exception as error:  # the HTTP libraries share no base class
        raise FetchError(name, _describe_failure(error)) from error


def describe_refusal(status: int, headers: Mapping[str, str]) -> str:
    if cause := _CAUSES.get(headers.get("x-error-code", "")):
        return cause
    if status == 429:
        wait = headers.get("retry-after", "")
        when = f"in {wait} seconds" if wait.isdecimal() else "later"
        return f"the Hub is rate-limiting these requests: try again {when}, or {_LOG_IN}"
    if status == 401:
        return NO_REPOSITORY
    message = escape(shorten(headers.get("x-error-message", ""), 200))
    return f"the server answered with HTTP {status}" + (message and f": {message}")


def _describe_failure(error: BaseException) -> str:
    """Goes by the kinds of error, since their texts can hold a signed address or the token."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for link in chain:
        response = getattr(link, "response", None)
        if response is not None and response.status_code >= 400:
            return describe_refusal(response.status_code, response.headers)
    kinds = " ".join(type(link).__name__ for link in chain)
    if "Timeout" in kinds:
        return "the server timed out; HF_HUB_DOWNLOAD_TIMEOUT sets the seconds to wait"
    if "SSL" in kinds:
        return "no secure connection to the server could be made; check its certificate and any proxy"
    if any(kind in kinds for kind in ("RemoteProtocol", "IncompleteRead", "ChunkedEncoding", "ReadError", "Reset")):
        return "the server's response was cut short"
    if "Connect" in kinds or "Proxy" in kinds:
        return "the Hub cannot be reached; with HF_HUB_OFFLINE=1 the cache is read instead"
    if isinstance(error, OSError) and error.strerror:
        return f"the Hub cache cannot be used: {error.strerror.lower()}"
    return f"the download failed ({type(error).__name__})"
