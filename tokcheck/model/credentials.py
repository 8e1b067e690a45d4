"""Takes users, passwords and keys out of addresses before they are printed.

A mistyped address is the one that ends up in an error, so this does not rely on an address being well formed.
"""

from __future__ import annotations

import os
import re

# A scheme, also with too few slashes, or the prefix of a name in Ollama's store. One letter is a Windows drive.
_LEAD = re.compile(r"(?i)\s*(?:[a-z][a-z0-9+.-]+:/+|//|ollama:)?")
_DRIVE = re.compile(r"(?i)[a-z]:[\\/]")
_HOST_AND_PORT = re.compile(r"(?:[\w.-]+|\[[0-9A-Fa-f:]+\]):\d+(?:[/?#]|$)")
_USER_AND_COLON = re.compile(r"[^/:]*:(?!:)")
_ADDRESS_IN_TEXT = re.compile(r"(?i)\b[a-z][a-z0-9+.-]{1,15}://[^\s`'\"]+")


def without_credentials(name: str) -> str:
    """An address without its login and its query, which may hold a key. Any other name is returned as it is."""
    if not re.search("[@?#]", name) or _DRIVE.match(name) or os.path.lexists(name):
        return name
    lead = _lead_of(name)
    rest = name.removeprefix(lead)
    login, _, place = rest.rpartition("@")
    if not _is_login(login, place, has_scheme=bool(lead.strip())):
        is_address = "/" in lead or _HOST_AND_PORT.match(rest)
        return lead + _before_query(rest) if is_address else name
    if re.search("[?#].*=", login):
        # The `@` may be within a password or within a query's value, so neither side of it is safe to print.
        return f"{lead}***"
    return lead + _before_query(place)


def without_credentials_in(text: str) -> str:
    """A message without the credentials of the web addresses in it."""
    return _ADDRESS_IN_TEXT.sub(lambda found: without_credentials(found[0]), text)


def _lead_of(name: str) -> str:
    found = _LEAD.match(name)
    return found[0] if found else ""


def _is_login(before: str, after: str, has_scheme: bool) -> bool:
    """Whether the text before an `@` is a login. In `org/repo@revision` and `model@v2.gguf` it is not."""
    if not before:
        return False
    if _USER_AND_COLON.match(before) or _HOST_AND_PORT.match(after):
        return True
    return has_scheme and "/" not in before


def _before_query(address: str) -> str:
    return re.split("[?#]", address, maxsplit=1)[0]
