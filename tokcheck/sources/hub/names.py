"""Parses the names of models on the Hub.

huggingface_hub has a parser too, but not in 0.x and without `:quant`. A local run must also tell a path from a
name on the Hub, and should not pay for importing that library.
"""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from urllib.parse import parse_qs, quote, unquote

from tokcheck.model.credentials import without_credentials
from tokcheck.model.errors import ReadError

SCHEME = "hf://"
MAIN = "main"
_WORD = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
_REPO = rf"(?P<repo>{_WORD}/{_WORD})"
_REVISION = r"(?P<revision>refs/(?:pr|convert)/[\w.-]+|[^/:]+)"
_QUANT = r"(?::(?P<quant>[\w.-]+))?"
_BARE = re.compile(rf"{_REPO}(?:@{_REVISION})?{_QUANT}")
_URI = re.compile(rf"(?:models/)?{_REPO}(?:@{_REVISION})?(?:/(?P<path>.*?))?{_QUANT}")
_PAGE = re.compile(rf"{_REPO}/(?:blob|resolve|raw|tree|commit)/{_REVISION}(?:/(?P<path>.*))?")
_SITE = re.compile(r"(?i)(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/")
_OTHER_KINDS = ("datasets/", "spaces/", "buckets/", "collections/")
_MODEL_FILE = re.compile(
    r"(?i)\.(gguf|ggml|safetensors|json|jsonl|model|spm|tiktoken|bin|txt|log|jinja|pth?|onnx|modelfile)$|/modelfile$"
)


@dataclass(frozen=True)
class HubName:
    repo: str
    revision: str = MAIN
    path: str = ""
    quant: str = ""
    bare: str = ""  # the name as typed, if it was a plain `org/repo`, which could also be a mistyped path

    def __str__(self) -> str:
        revision = "" if self.revision == MAIN else "@" + quote(self.revision, safe="")
        return SCHEME + self.repo + revision + (self.path and f"/{self.path}") + (self.quant and f":{self.quant}")

    def at(self, path: str) -> HubName:
        return HubName(self.repo, self.revision, path)


def parse_remote(name: str) -> HubName | None:
    """None for a local name."""
    if name.startswith(SCHEME):
        return _parse(name, name.removeprefix(SCHEME), _URI)
    if "://" not in name and os.path.lexists(name):
        return None
    if (address := _within_site(name)) is not None:
        return _parse_address(name, address)
    if re.match(r"(?i)https?://", name):
        raise ReadError(name, "not an address on the Hugging Face Hub; download the file and name the copy")
    match = _BARE.fullmatch(name)
    if match is None or os.path.lexists(name.partition("/")[0]) or _MODEL_FILE.search(name):
        return None
    remote = _remote(match)
    return remote and replace(remote, bare=name)


def names_a_download(url: str) -> bool:
    """Whether a web address is on the Hub or its mirror, or names a model's file. Any other may be a server's."""
    plain = without_credentials(url)
    return bool(_SITE.match(plain + "/") or _within_site(url) or _MODEL_FILE.search(plain))


def repository_in(text: str) -> str | None:
    """The repository in `org/repo` or in its web address. Nothing else is accepted, since a file supplies `text`."""
    site = _SITE.match(text)
    match = re.fullmatch(_REPO, text[site.end() :].rstrip("/") if site else text)
    return match["repo"] if match and _remote(match) and not match["repo"].startswith(_OTHER_KINDS) else None


def stays_inside(path: str) -> bool:
    return path.isprintable() and "\\" not in path and not {"", ".", ".."} & set(path.split("/"))


def _within_site(name: str) -> str | None:
    if site := _SITE.match(name):
        return name[site.end() :]
    mirror = os.environ.get("HF_ENDPOINT", "").rstrip("/") + "/"
    return name.removeprefix(mirror) if "://" in mirror and name.startswith(mirror) else None


def _parse_address(name: str, address: str) -> HubName:
    address, _, query = address.partition("#")[0].partition("?")
    remote = _parse(name, address, _PAGE, _URI)
    # The site's viewer of a GGUF's metadata keeps the file in the query.
    path = parse_qs(query).get("show_file_info", [unquote(remote.path)])[0]
    if path and not stays_inside(path):
        raise ReadError(name, "the file's name leads outside the repository")
    return replace(remote, path=path)


def _parse(name: str, text: str, *patterns: re.Pattern[str]) -> HubName:
    if text.startswith(_OTHER_KINDS):
        raise ReadError(name, "only model repositories can be read")
    match = next(filter(None, (pattern.fullmatch(text.rstrip("/")) for pattern in patterns)), None)
    if match is None or (remote := _remote(match)) is None:
        raise ReadError(name, f"not a name on the Hub, which reads {SCHEME}org/repo[@revision][/file][:quant]")
    return remote


def _remote(match: re.Match[str]) -> HubName | None:
    parts = match.groupdict("")
    repo, revision, path = parts["repo"], unquote(parts.get("revision") or MAIN), parts.get("path", "")
    if "--" in repo or ".." in repo or not stays_inside(revision) or (path and not stays_inside(path)):
        return None
    return HubName(repo, revision, path, parts.get("quant", ""))
