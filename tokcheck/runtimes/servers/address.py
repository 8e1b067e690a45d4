"""Tells a server's address from a name on the Hub, and takes it apart."""

from __future__ import annotations

import ipaddress
import os
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tokcheck.model.errors import ServerError
from tokcheck.sources.hub.names import names_a_download

_WITH_SCHEME = re.compile(r"(?i)https?://")
_WITHOUT_SCHEME = re.compile(r"([^/]*@)?(localhost|\d{1,3}(\.\d{1,3}){3}|\[[0-9A-Fa-f:]+\]):\d{1,5}([/?].*)?")
# People paste the base URL that they give to a client, or a whole route.
_CLIENT_SUFFIX = re.compile(r"(/v1(/models|/completions|/chat/completions)?|/api/(chat|generate))?/*$")


@dataclass(frozen=True)
class Address:
    shown: str  # as typed, without credentials or a query
    is_secure: bool
    host: str
    port: int | None
    prefix: str  # what comes before every route
    login: str | None = field(repr=False)  # user:password

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def is_address(name: object) -> bool:
    if not isinstance(name, str):
        return False
    if _WITH_SCHEME.match(name):
        return not names_a_download(name)
    return bool(_WITHOUT_SCHEME.fullmatch(name)) and not os.path.lexists(name)


def parse_address(name: str) -> Address:
    url = name if _WITH_SCHEME.match(name) else f"http://{name}"
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port
    except ValueError:
        host = None
    # With an unescaped `/`, `?` or `#` in a password, the user's name would be taken for the host.
    if not host or url.count("@") > parts.netloc.count("@") or not url.isprintable() or " " in host:
        cause = "not a server's address, which reads http://HOST:PORT"
        if "@" in url:
            cause += "; percent-encode the special characters of a password"
        raise ServerError(url, cause)
    login = None if parts.username is None else f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return Address(shown, parts.scheme == "https", host, port, _CLIENT_SUFFIX.sub("", parts.path, count=1), login)
