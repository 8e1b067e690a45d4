"""A polite JSON client of one address: one connection, no proxy, no redirect, and a limit on everything."""

from __future__ import annotations

import base64
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import orjson

from tokcheck.model.display import escape, shorten
from tokcheck.model.errors import ServerError, UsageError
from tokcheck.model.limits import MIB
from tokcheck.model.progress import Display, silent
from tokcheck.runtimes.servers.address import Address
from tokcheck.version import __version__

if TYPE_CHECKING:
    from urllib3 import HTTPConnectionPool

T = TypeVar("T")
KEY_VARIABLE = "TOKCHECK_API_KEY"
TIMEOUT_VARIABLE = "TOKCHECK_SERVER_TIMEOUT"
MOST_REQUESTS = 1000
_SECONDS = 10.0
# In units of the timeout: how long a request may take that loads or runs the model, and all the others together.
_SLOW_REQUEST = _ALL_REQUESTS = 12
_REPLY_BYTES = 8 * MIB
_SHORTEST_SECRET = 3


class Reply(NamedTuple):
    route: str
    status: int
    body: Any  # None unless it is JSON
    software: str  # the `Server` header
    location: str

    @property
    def is_absent(self) -> bool:
        return self.status in (404, 405, 501)

    @property
    def is_denied(self) -> bool:
        return self.status in (401, 403)


class Client:
    """Every request must be safe to send twice, since one is repeated if the server has closed the connection."""

    def __init__(self, address: Address, progress: Display = silent) -> None:
        self.address, self.prefix, self.progress = address, address.prefix, progress
        self._seconds = _timeout()
        self._headers = {"Accept": "application/json", "User-Agent": f"tokcheck/{__version__}"}
        self._secrets: list[str] = []
        self._credential = ""
        self._pool: tuple[int, HTTPConnectionPool] | None = None
        self.requests, self._waited = 0, 0.0
        if address.login is not None:
            encoded = base64.b64encode(address.login.encode()).decode()
            self._headers["Authorization"], self._credential = f"Basic {encoded}", "the password in the address"
            self._secrets += [encoded, address.login.partition(":")[2] or address.login[:-1]]
        self.use_key(KEY_VARIABLE)

    def use_key(self, variable: str) -> bool:
        """Sends the key in this environment variable from now on. False if there is none, or one is in use."""
        key = os.environ.get(variable, "").strip()
        if variable != KEY_VARIABLE:
            key = key.partition(",")[0]  # a server's own variable may list several
        if not key or (self._credential and variable != KEY_VARIABLE):
            return False
        if not (key.isascii() and key.isprintable()):
            raise UsageError(f"{variable} holds a character that cannot be sent in a header")
        # Behind a proxy that wants a password, llama-server also takes its key from this other header.
        self._headers |= {"X-Api-Key": key} if self._credential else {"Authorization": f"Bearer {key}"}
        self._credential = " and ".join(filter(None, (self._credential, f"the key in {variable}")))
        self._secrets.append(key)
        return True

    def renew(self) -> None:
        """Starts the budget of requests and of time afresh, for another call on a server that is already open."""
        self.requests, self._waited = 0, 0.0

    def ask(self, route: str, body: object = None, *, is_slow: bool = False, most_bytes: int = _REPLY_BYTES) -> Any:
        """The JSON of a successful reply. It is a POST if there is a body."""
        return self.accepted(self.send(route, body, is_slow=is_slow, most_bytes=most_bytes))

    def send(self, route: str, body: object = None, *, is_slow: bool = False, most_bytes: int = _REPLY_BYTES) -> Reply:
        """The reply, whatever its status. `is_slow` is for a request that loads or runs the model."""
        if self.requests >= MOST_REQUESTS:
            raise self.error(f"stopped after {MOST_REQUESTS:,} requests, the most that tokcheck sends to a server")
        if self._waited > self._seconds * _ALL_REQUESTS:
            raise self._too_slow(f"its first {self.requests} replies took {self._waited:.0f} s")
        self.requests += 1
        seconds, started = self._seconds * (_SLOW_REQUEST if is_slow else 1), time.monotonic()
        payload = None if body is None else orjson.dumps(body)
        reply = _within(seconds, lambda: self._exchange(route, payload, seconds, most_bytes))
        if reply is None:
            self._pool = None  # its connection is still taken
            raise self._too_slow(f"no reply to {_name(route)} within {seconds:g} s")
        self._waited += 0 if is_slow else time.monotonic() - started
        return reply

    def accepted(self, reply: Reply) -> Any:
        if reply.status != 200:
            raise self.failure(reply)
        if reply.body is None:
            raise self.nonsense(reply.route, "JSON")
        return reply.body

    def each(self, description: str, items: Sequence[T]) -> Iterator[T]:
        """Yields the contents of a series of requests, with a progress bar."""
        sizes, done = [len(repr(item)) for item in items], 0
        with (self.progress if len(items) > 1 else silent)(
            f"{description} {self.address.shown}", sum(sizes)
        ) as advance:
            for item, size in zip(items, sizes, strict=True):
                yield item
                advance(done := done + size)

    def error(self, cause: str) -> ServerError:
        return ServerError(self.address.shown, cause)

    def nonsense(self, route: str, expected: str) -> ServerError:
        return self.error(f"the reply to {_name(route)} makes no sense: it should be {expected}")

    def failure(self, reply: Reply) -> ServerError:
        route, said = _name(reply.route), self.complaint(reply)
        if reply.is_denied and self._credential:
            return self.error(f"the server refuses {self._credential} (status {reply.status})")
        if reply.is_denied:
            return self.error(f"the server wants an API key (status {reply.status}); put it in {KEY_VARIABLE}")
        if 300 <= reply.status < 400:
            target = self.printable(reply.location.partition("?")[0])
            return self.error(f"it redirects {route} to {target or 'elsewhere'}, and tokcheck follows no redirect")
        state = {429: "is limiting requests", 503: "is not ready"}.get(reply.status, f"fails on {route}")
        return self.error(f"the server {state} (status {reply.status}){said and f': {said}'}")

    def complaint(self, reply: Reply) -> str:
        """The message of an error reply, in any of the shapes that servers give it."""
        found = reply.body
        for key in ("error", "detail", "message"):
            found = found.get(key, found) if isinstance(found, dict) else found
        return self.printable(found) if isinstance(found, str) else ""

    def printable(self, text: str, longest: int = 200) -> str:
        """A server's own words, on one line. They may repeat the credentials that it was sent."""
        for secret in (secret for secret in self._secrets if len(secret) >= _SHORTEST_SECRET):
            text = text.replace(secret, "***")
        return escape(shorten(" ".join(text.split()), longest))

    def _too_slow(self, what: str) -> ServerError:
        return self.error(f"the server is too slow: {what}; {TIMEOUT_VARIABLE} sets the seconds to wait")

    def _connections(self) -> HTTPConnectionPool:
        import urllib3

        if self._pool is None or self._pool[0] != os.getpid():  # a forked process must not share the socket
            kind = urllib3.HTTPSConnectionPool if self.address.is_secure else urllib3.HTTPConnectionPool
            self._pool = os.getpid(), kind(self.address.host, self.address.port, maxsize=1, retries=False)
        return self._pool[1]

    def _exchange(self, route: str, payload: bytes | None, seconds: float, most_bytes: int) -> Reply | None:
        from urllib3 import exceptions

        try:
            try:
                return self._attempt(route, payload, seconds, most_bytes)
            except exceptions.ProtocolError:  # a server may close a kept connection just as it is used
                return self._attempt(route, payload, seconds, most_bytes)
        except exceptions.NewConnectionError as error:
            reason = getattr(error.__cause__, "strerror", None) or "the connection failed"
            raise self.error(f"cannot connect: {reason.lower()}; is the server running?") from None
        except exceptions.TimeoutError:
            return None
        except exceptions.SSLError as error:
            raise self.error(f"the TLS connection failed: {self.printable(str(error))}") from None
        except (exceptions.HTTPError, OSError, ValueError):
            raise self.error(f"the reply to {_name(route)} is not HTTP, or breaks off") from None

    def _attempt(self, route: str, payload: bytes | None, seconds: float, most_bytes: int) -> Reply | None:
        deadline = time.monotonic() + seconds
        response = self._connections().urlopen(
            "GET" if payload is None else "POST",
            self.prefix + route,
            payload,
            self._headers if payload is None else {**self._headers, "Content-Type": "application/json"},
            redirect=False,
            timeout=seconds,
            preload_content=False,
            decode_content=False,  # none is asked for, and a compressed reply could be of any size
        )
        data = bytearray()
        for chunk in response.stream(1 << 16, decode_content=False):
            data += chunk
            if len(data) > most_bytes:
                response.close()
                raise self.error(f"the reply to {_name(route)} is longer than {most_bytes // MIB} MiB")
            if time.monotonic() > deadline:
                response.close()
                return None
        response.release_conn()
        headers: Mapping[str, str] = response.headers
        return Reply(route, response.status, _parsed(data), headers.get("Server", ""), headers.get("Location", ""))


def _within(seconds: float, work: Callable[[], T | None]) -> T | None:
    """None if the work takes longer. A socket's timeout would not end a name lookup, or a reply that trickles in."""
    results: list[T | None] = []
    errors: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="tokcheck request", daemon=True)
    thread.start()
    thread.join(seconds)
    if errors:
        raise errors[0]
    return results[0] if results else None


def _parsed(data: bytearray) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return None


def _name(route: str) -> str:
    return route.partition("?")[0]


def _timeout() -> float:
    try:
        seconds = float(os.environ.get(TIMEOUT_VARIABLE) or _SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86_400:
        raise UsageError(f"{TIMEOUT_VARIABLE} must be a number of seconds, above 0 and at most 86400")
    return seconds
