"""Reads parts of a file on the Hub, and checks that each reply holds exactly the bytes that were asked for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from tokcheck.model.blob import Blob, FetchError
from tokcheck.sources.hub import client
from tokcheck.sources.hub.names import HubName

_BLOCK_BYTES = 32 << 10
_KEPT_BLOCKS = 128
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")
_EXPIRED_STATUSES = (401, 403, 410)


class RangeIgnoredError(FetchError):
    """The server answers a request for a part with the whole file."""


class RangeReader(Blob):
    """Fetches the file's first bytes at once, which tells its size and whether the server honours `Range`."""

    def __init__(self, remote: HubName, commit: str, address: str, first_bytes: int = _BLOCK_BYTES) -> None:
        self.name, self._remote, self._commit, self._address = str(remote), remote, commit, address
        self._etags: dict[str, str] = {}  # by address, because two stores may tag the same bytes differently
        self.size = -1
        self._blocks = _as_blocks(0, self._fetch(0, first_bytes))  # by number, the least recently used first

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if end <= offset:
            return b""
        numbers = range(offset // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES + 1)
        blocks = {number: self._blocks[number] for number in numbers if number in self._blocks}
        if missing := [number for number in numbers if number not in blocks]:
            data = self._fetch(missing[0] * _BLOCK_BYTES, min((missing[-1] + 1) * _BLOCK_BYTES, self.size))
            blocks |= _as_blocks(missing[0], data)
        self._keep(blocks)
        skipped = offset % _BLOCK_BYTES
        return b"".join(blocks[number] for number in numbers)[skipped : skipped + end - offset]

    def _keep(self, blocks: dict[int, bytes]) -> None:
        older = [item for item in self._blocks.items() if item[0] not in blocks]
        self._blocks = dict([*older, *sorted(blocks.items())][-_KEPT_BLOCKS:])

    def _fetch(self, start: int, end: int) -> bytes:
        request = partial(self._request, start, end)
        try:
            return client.retrying(self.name, request)
        except client.HubRefusedError as error:
            if error.status not in _EXPIRED_STATUSES:
                raise
        # A signed address expires, so it is renewed once.
        self._address = client.locate(self._remote, self._commit).location
        return client.retrying(self.name, request)

    def _request(self, start: int, end: int) -> bytes:
        with client.stream_range(self._address, start, end) as (response, chunks):
            size, etag = self._file_size(response, start, end), response.headers.get("etag")
            if self.size not in (-1, size) or (etag and etag != self._etags.setdefault(str(response.url), etag)):
                raise FetchError(self.name, "the file changed on the server while it was being read")
            self.size = size
            length = min(end, size) - start
            return self._body(chunks, length) if length else b""

    def _body(self, chunks: Iterator[bytes], length: int) -> bytes:
        data = bytearray()
        for chunk in chunks:
            data += chunk
            if len(data) > length:
                raise FetchError(self.name, "the server's response is longer than the range asked for")
        if len(data) < length:
            raise ConnectionResetError  # some HTTP libraries do not notice, and this gets it retried and explained
        return bytes(data)

    def _file_size(self, response: Any, start: int, end: int) -> int:
        """The size of the whole file, from a response that is checked to hold the range."""
        if response.status_code == 416:  # the file is empty, or has shrunk
            return 0
        response.raise_for_status()
        if response.status_code != 206:
            size = response.headers.get("content-length", "")
            if start or not size.isdecimal() or int(size) > end:
                cause = "the server ignores Range requests and would send the whole file; download it and name the copy"
                raise RangeIgnoredError(self.name, cause)
            return int(size)
        match = _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
        if match is None or (int(match[1]), int(match[2]) + 1) != (start, min(end, int(match[3]))):
            raise FetchError(self.name, "the server sent another range than the one asked for")
        return int(match[3])


def _as_blocks(first: int, data: bytes) -> dict[int, bytes]:
    starts = range(0, len(data), _BLOCK_BYTES)
    return {number: data[start : start + _BLOCK_BYTES] for number, start in enumerate(starts, first)}
