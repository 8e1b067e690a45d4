"""Reads parts of a file on a server, and never more than was asked for."""

from __future__ import annotations

import re

from tokcheck.model.blob import FetchError
from tokcheck.sources.hub.client import Reply, request

_BLOCK_BYTES = 32 << 10
_KEPT_BLOCKS = 128
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")
_EXPIRED = (401, 403, 410)


class Ranges:
    def __init__(self, name: str, url: str) -> None:
        self._name, self._url = name, url
        self._location = url  # where the redirects ended
        self._etag: str | None = None
        self.size = -1
        self._blocks = {0: self._fetch(0, _BLOCK_BYTES)}  # the least recently used first

    def read(self, offset: int, length: int) -> bytes:
        end = min(offset + length, self.size)
        if end <= offset:
            return b""
        numbers = range(offset // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES + 1)
        blocks = {number: self._blocks[number] for number in numbers if number in self._blocks}
        if missing := [number for number in numbers if number not in blocks]:
            data = self._fetch(missing[0] * _BLOCK_BYTES, min((missing[-1] + 1) * _BLOCK_BYTES, self.size))
            for start in range(0, len(data), _BLOCK_BYTES):
                blocks[missing[0] + start // _BLOCK_BYTES] = data[start : start + _BLOCK_BYTES]
        self._keep(blocks)
        skipped = offset % _BLOCK_BYTES
        return b"".join(blocks[number] for number in numbers)[skipped : skipped + end - offset]

    def _keep(self, blocks: dict[int, bytes]) -> None:
        older = [item for item in self._blocks.items() if item[0] not in blocks]
        self._blocks = dict([*older, *sorted(blocks.items())][-_KEPT_BLOCKS:])

    def _fetch(self, start: int, end: int) -> bytes:
        with request(self._name, "GET", self._location, {"Range": f"bytes={start}-{end - 1}"}) as reply:
            if reply.status not in _EXPIRED or self._location == self._url:
                return self._accept(reply, start, end)
        self._location = self._url  # a signed address lasts only so long
        return self._fetch(start, end)

    def _accept(self, reply: Reply, start: int, end: int) -> bytes:
        size = self._whole_size(reply, start, end)
        etag = reply.headers.get("etag")
        # Two stores may tag the same bytes differently.
        is_retagged = self._etag and etag and etag != self._etag and reply.url == self._location
        if self.size not in (-1, size) or is_retagged:
            raise FetchError(self._name, "the file changed on the server while it was being read")
        self.size, self._etag, self._location = size, etag, reply.url
        length = min(end, size) - start
        data = reply.body(length) if length else b""
        if len(data) != length:
            fault = "was cut short" if len(data) < length else "is longer than the range asked for"
            raise FetchError(self._name, f"the server's response {fault}")
        return data

    def _whole_size(self, reply: Reply, start: int, end: int) -> int:
        if reply.status == 416:  # nothing is there: the file is empty, or has shrunk
            return 0
        reply.require_success(self._name)
        if reply.status != 206:
            size = reply.number("content-length")
            if start or size is None or size > end:
                cause = "the server ignores Range requests and would send the whole file; download it and name the copy"
                raise FetchError(self._name, cause)
            return size
        match = _CONTENT_RANGE.fullmatch(reply.headers.get("content-range", ""))
        if match is None or (int(match[1]), int(match[2]) + 1) != (start, min(end, int(match[3]))):
            raise FetchError(self._name, "the server sent another range than the one asked for")
        return int(match[3])
