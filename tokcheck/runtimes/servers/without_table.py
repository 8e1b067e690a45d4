"""What the servers share that list neither their tokens nor their stops."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from tokcheck.model.errors import UnsupportedError
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Pipeline
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.server import Facts, Prompt, Server
from tokcheck.runtimes.servers.tables import SeenTokens

# There may be a normalizer, so the rules must allow for what one changes.
_UNKNOWN_PIPELINE = Pipeline("unknown", normalizer={"unknown": True})
SOLO_PROBES = 160


class WithoutTable(Server):
    def __init__(self, client: Client, version: object, model: str) -> None:
        super().__init__(client, version, model)
        self._seen = SeenTokens(Spelling.PLAIN)
        self._named = {"model": model} if model else {}

    @property
    def has_template(self) -> bool:
        return not self._says_it_has_no_template()

    def post(self, route: str, body: Mapping[str, Any], is_slow: bool = False) -> Reply:
        return self.client.send(route, {**body, **self._named}, is_slow=is_slow)

    def _describe(self) -> Facts:
        ends = self._ends()
        for added in ends["ids"].values():
            self._seen.add(added.value, "", is_special=True)
        return Facts(self._seen.vocab, _UNKNOWN_PIPELINE, **ends)

    def _refusal(self, reply: Reply) -> Failed | None:
        """The server's complaint about one input, as against a failure of its own."""
        return Failed(self.client.complaint(reply) or f"status {reply.status}") if reply.status in (400, 422) else None

    def _text(self, reply: Reply, key: str) -> str | Failed:
        if reply.is_absent:
            raise UnsupportedError(f"this {self.kind} has no /detokenize")
        return self._refusal(reply) or self._field("/detokenize", self.client.accepted(reply), key, str)

    def _prompt_of(self, ids: list[int]) -> Prompt:
        text = self.decode_many([ids], False, False)[0]
        if isinstance(text, Failed):
            raise UnsupportedError(f"{self.kind} does not decode its own prompt: {text.message}")
        return Prompt(text, ids)


class AlwaysWrapping(WithoutTable):
    """Its route takes one text, and always adds the special tokens."""

    most_probes = SOLO_PROBES
    _around: tuple[list[int], list[int]] | None = None

    @abstractmethod
    def _wrapped(self, text: str) -> list[int] | Failed: ...

    def _added(self) -> tuple[list[int], list[int]]:
        """The added tokens are what two texts share, and all that an empty one gets."""
        if self._around is None:
            one, other, empty = self._sure_ids("a", True), self._sure_ids("I", True), self._wrapped("")
            before = _shared_start(one, other)
            after = _shared_start(one[::-1], other[::-1])
            if not isinstance(empty, Failed):  # the texts may also share a token for the space before them
                before = max(len(empty) - after, 0)
            self._around = one[:before], one[len(one) - after :]
        return self._around

    def _tokenize(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        before, after = ([], []) if add_special else self._added()
        results = map(self._wrapped, self.client.each("encoding with", texts))
        return [ids if isinstance(ids, Failed) else ids[len(before) : len(ids) - len(after)] for ids in results]


def _shared_start(one: Sequence[int], other: Sequence[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
