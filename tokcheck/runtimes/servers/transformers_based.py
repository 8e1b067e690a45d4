"""vLLM, SGLang and TGI. They tokenize with Hugging Face's libraries, and list neither their tokens nor their stops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tokcheck.model.batches import batches
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import ENDS, Location, Setting
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Pipeline
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.server import Advice, Facts, Prompt, Server
from tokcheck.runtimes.servers.tables import SeenTokens

# There may be a normalizer, so the rules must allow for what one changes.
_UNKNOWN_PIPELINE = Pipeline("unknown", normalizer={"unknown": True})
_SPELLING_MARKS = {"Ġ": Spelling.BYTE_LEVEL, "▁": Spelling.METASPACE, "##": Spelling.WORDPIECE}
_SOLO_PROBES = 160


class _WithoutTable(Server):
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


class Vllm(_WithoutTable):
    kind = "vLLM"
    chat_route = "/tokenize"
    most_probes = _SOLO_PROBES
    omits_generation_prompt = closes_last_turn = True
    advice = Advice(
        template="start vLLM without --chat-template, or give that flag the source's template",
        tokenizer="point --tokenizer at the source, and check --tokenizer-mode, --tokenizer-revision and the version "
        "of transformers",
        template_variables="--default-chat-template-kwargs",
    )

    def _describe(self) -> Facts:
        reply = self.client.accepted(
            self.post("/tokenize", {"prompt": "a lighthousekeeper", "return_token_strs": True})
        )
        stored = "".join(self._stored_texts(reply, self._field("/tokenize", reply, "tokens", list)))
        self._seen = SeenTokens(next((it for mark, it in _SPELLING_MARKS.items() if mark in stored), Spelling.PLAIN))
        facts = super()._describe()
        info = self.client.send("/tokenizer_info")  # only there with --enable-tokenizer-info-endpoint
        config = info.body if info.status == 200 and isinstance(info.body, dict) else {}
        roles = dict(facts.ids)
        for end in (end for end in ENDS if end not in roles and isinstance(config.get(f"{end}_token"), str)):
            if len(ids := self.encode_many([config[f"{end}_token"]], False)[0] or []) == 1:
                roles[end] = Setting(ids[0], Location(f"/tokenizer_info, {end}_token"))
        template = config.get("chat_template")
        template = template if isinstance(template, str) else None
        return Facts(facts.vocab, facts.pipeline, roles, facts.add_bos, facts.add_eos, template=template)

    def _stored_texts(self, document: Mapping[str, Any], ids: Sequence[int]) -> list[str]:
        texts = document.get("token_strs")
        is_usable = isinstance(texts, list) and len(texts) == len(ids)
        return [text if isinstance(text, str) else "" for text in texts or ()] if is_usable else [""] * len(ids)

    def _read(self, reply: Reply) -> list[int]:
        document = self.client.accepted(reply)
        ids = self._ids("/tokenize", self._field("/tokenize", document, "tokens", list))
        for token_id, text in zip(ids, self._stored_texts(document, ids), strict=True):
            self._seen.add(token_id, text)
        return ids

    def _tokenize(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        options = {"add_special_tokens": add_special, "return_token_strs": True}
        replies = (self.post("/tokenize", {"prompt": it, **options}) for it in self.client.each("encoding with", texts))
        return [self._refusal(reply) or self._read(reply) for reply in replies]

    def _detokenize(self, ids: Sequence[int], skip_special: bool) -> str | Failed:
        if skip_special:
            raise UnsupportedError("vLLM's /detokenize cannot leave special tokens out")
        return self._text(self.post("/detokenize", {"tokens": list(ids)}), "prompt")

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        request = self._chat_request(conversation)
        # vLLM's chat route renames `reasoning_content` to `reasoning`, and /tokenize reads only the latter.
        for message in request["messages"]:
            if "reasoning_content" in message:
                message["reasoning"] = message["reasoning_content"]
        reply = self.post("/tokenize", {**request, "return_token_strs": True})
        return self._chat_refusal(conversation, reply) or self._prompt_of(self._read(reply))


class Sglang(_WithoutTable):
    kind = "SGLang"
    chat_route = "/tokenize"
    advice = Advice(
        template="start SGLang without --chat-template, or give that flag the source's template",
        tokenizer="point --tokenizer-path at the source, and check --tokenizer-mode and the version of transformers",
    )

    def _learn(self, ids: Sequence[int]) -> None:
        if not (new := self._seen.lacking(ids)):
            return
        reply = self.post("/detokenize", {"tokens": [[i] for i in new], "skip_special_tokens": False})
        texts = reply.body.get("text") if reply.status == 200 and isinstance(reply.body, dict) else None
        pieces = texts if isinstance(texts, list) and len(texts) == len(new) else [""] * len(new)
        for token_id, piece in zip(new, pieces, strict=True):
            self._seen.add(token_id, piece if isinstance(piece, str) else "")

    def _tokenize(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        results: list[list[int] | Failed] = []
        for group in self.client.each("encoding with", batches(texts)):
            reply = self.client.accepted(self.post("/tokenize", {"prompt": group, "add_special_tokens": add_special}))
            encoded = [self._ids("/tokenize", ids) for ids in self._field("/tokenize", reply, "tokens", list)]
            if len(encoded) != len(group):
                raise self.client.nonsense("/tokenize", "the ids of each text")
            self._learn([i for ids in encoded for i in ids])
            results += encoded
        return results

    def _detokenize(self, ids: Sequence[int], skip_special: bool) -> str | Failed:
        return self._text(self.post("/detokenize", {"tokens": list(ids), "skip_special_tokens": skip_special}), "text")

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        reply = self.post("/tokenize", self._chat_request(conversation))
        if refusal := self._chat_refusal(conversation, reply):
            return refusal
        self._learn(ids := self._ids("/tokenize", self._field("/tokenize", reply.body, "tokens", list)))
        return self._prompt_of(ids)


class Tgi(_WithoutTable):
    kind = "TGI"
    chat_route = "/chat_tokenize"
    no_decoding = "TGI has no route that decodes"
    most_probes = _SOLO_PROBES
    advice = Advice(
        template="start TGI without --tokenizer-config-path, or give that flag the source's tokenizer_config.json",
        tokenizer="point --model-id and --revision at the source; TGI takes its tokenizer from there",
    )
    _around: tuple[list[int], list[int]] | None = None

    def _read(self, route: str, tokens: object, text: str) -> list[int]:
        if not isinstance(tokens, list) or not all(isinstance(token, dict) for token in tokens):
            raise self.client.nonsense(route, "a list of tokens")
        ids = self._ids(route, [token.get("id") for token in tokens])
        for token_id, token in zip(ids, tokens, strict=True):
            # TGI cuts a token's text out of the input, at offsets that are right only for ASCII.
            self._seen.add(token_id, piece if text.isascii() and isinstance(piece := token.get("text"), str) else "")
        return ids

    def _wrapped(self, text: str) -> list[int] | Failed:
        reply = self.client.send("/tokenize", {"inputs": text})
        return self._refusal(reply) or self._read("/tokenize", self.client.accepted(reply), text)

    def _added(self) -> tuple[list[int], list[int]]:
        """TGI always adds them, so they are what two texts share, and all that an empty one gets."""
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

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        if conversation.tools:
            raise UnsupportedError("TGI writes tools into the prompt in a way of its own")
        reply = self.post(self.chat_route, self._chat_request(conversation))
        if refusal := self._chat_refusal(conversation, reply):
            return refusal
        text = self._field(self.chat_route, reply.body, "templated_text", str)
        return Prompt(text, self._read(self.chat_route, reply.body.get("tokenize_response"), text))


def _shared_start(one: Sequence[int], other: Sequence[int]) -> int:
    return next((place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0)
