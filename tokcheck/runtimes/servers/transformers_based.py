"""vLLM, SGLang and TGI. They tokenize with Hugging Face's libraries, and list neither their tokens nor their stops."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokcheck.model.batches import batches
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.setting import ENDS, Location, Setting
from tokcheck.model.spelling import Spelling
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.replies import TAG, ModelReply
from tokcheck.runtimes.purpose import Purpose
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.forcing import CHAT_ROUTE, Returned
from tokcheck.runtimes.servers.server import Advice, Facts, Prompt, Server
from tokcheck.runtimes.servers.tables import SeenTokens
from tokcheck.runtimes.servers.without_table import SOLO_PROBES, AlwaysWrapping, WithoutTable

# An embedder has the route that scores too. A model that only transcribes has none of these.
_TASK_ROUTES = {CHAT_ROUTE: Purpose.UNKNOWN, "/v1/embeddings": Purpose.EMBEDDING, "/score": Purpose.RERANKER}
_SPELLING_MARKS = {"Ġ": Spelling.BYTE_LEVEL, "▁": Spelling.METASPACE, "##": Spelling.WORDPIECE}
_TEMPLATE_ADVICE = (
    "if {} has --chat-template, take that out; otherwise the fault is in its folder: run "
    "`tokcheck fix FOLDER --from SOURCE`, or give that flag the source's template"
)


def _steering(server: Server, reply: ModelReply) -> dict[str, int]:
    """A constraint on the text lets the model spell a tag out, where a parser looks for the tag's own token."""
    tags = [ids for ids in server.encode_many(list(dict.fromkeys(TAG.findall(reply.text))), False) if ids]
    bias = dict.fromkeys(server.encode_many([reply.text], False)[0] or (), 50)
    return {str(token_id): 100 if [token_id] in tags else usual for token_id, usual in bias.items()}


class Vllm(WithoutTable):
    kind = "vLLM"
    program = "vllm"
    chat_route = "/tokenize"
    most_probes = SOLO_PROBES
    omits_generation_prompt = closes_last_turn = True
    advice = Advice(
        template=_TEMPLATE_ADVICE.format("vLLM"),
        tokenizer="point --tokenizer at the source, and check --tokenizer-mode, --tokenizer-revision and the version "
        "of transformers",
        template_variables="--default-chat-template-kwargs",
        reasoning="start vLLM with `--reasoning-parser {}`",
        calls="start vLLM with `--enable-auto-tool-choice --tool-call-parser {}`",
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
        return replace(facts, ids=roles, template=template, purpose=self._purpose())

    def _purpose(self) -> Purpose:
        """It has only the routes of its model's tasks, and those refuse a GET with 405 and not 404."""
        return next(
            (it for route, it in _TASK_ROUTES.items() if self.client.send(route).status == 405), Purpose.UNKNOWN
        )

    def _force(self, reply: ModelReply) -> Returned:
        """With a reasoning parser, the constraint holds from the first token only if the reasoning is not returned."""
        options = {"structured_outputs": {"choice": [reply.text]}, "logit_bias": _steering(self, reply)}
        if reply.kind == "answer" and (returned := self._chat(reply, options)).is_of(reply):
            return returned
        returned = self._chat(reply, {**options, "include_reasoning": False})
        is_whole = returned.has_stopped and returned.written >= len(self._sure_ids(reply.text))
        if returned.is_empty and is_whole and returned.counts_reasoning:
            return returned._replace(reasoning=reply.text)  # all of it was held back as reasoning
        return self._if_forced(returned, reply)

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


class Sglang(WithoutTable):
    kind = "SGLang"
    program = "sglang"
    chat_route = "/tokenize"
    advice = Advice(
        template=_TEMPLATE_ADVICE.format("SGLang"),
        tokenizer="point --tokenizer-path at the source, and check --tokenizer-mode and the version of transformers",
        reasoning="start SGLang with the `--reasoning-parser` of this model's family",
        calls="start SGLang with the `--tool-call-parser` of this model's family",
    )

    def __init__(self, client: Client, info: Mapping[str, Any], model: str) -> None:
        super().__init__(client, None, model)
        self._info = info

    @property
    def stated_abilities(self) -> Mapping[str, bool]:
        return {"tools": False} if self._info.get("tool_call_parser", "") is None else {}

    def _describe(self) -> Facts:
        sees = self._info.get("has_image_understanding")
        purpose = Purpose.ENCODER if self._info.get("is_generation") is False else Purpose.UNKNOWN
        return replace(super()._describe(), purpose=purpose, has_vision=sees if isinstance(sees, bool) else None)

    def _force(self, reply: ModelReply) -> Returned:
        if reply.kind == "call" and self.stated_abilities.get("tools") is False:
            return Returned(refusal="it has no tool call parser")
        pattern = re.sub(r"[][\\^$.|?*+(){}]", r"\\\g<0>", reply.text).replace("\n", r"\n")
        returned = self._chat(reply, {"regex": pattern, "logit_bias": _steering(self, reply)})
        return self._if_forced(returned._replace(counts_reasoning=bool(self._info.get("reasoning_parser"))), reply)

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


class Tgi(AlwaysWrapping):
    kind = "TGI"
    chat_route = "/chat_tokenize"
    no_decoding = "TGI has no route that decodes"
    advice = Advice(
        template="start TGI without --tokenizer-config-path, or give that flag the source's tokenizer_config.json",
        tokenizer="point --model-id and --revision at the source; TGI takes its tokenizer from there",
    )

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

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        if conversation.tools:
            raise UnsupportedError("TGI writes tools into the prompt in a way of its own")
        reply = self.post(self.chat_route, self._chat_request(conversation))
        if refusal := self._chat_refusal(conversation, reply):
            return refusal
        text = self._field(self.chat_route, reply.body, "templated_text", str)
        return Prompt(text, self._read(self.chat_route, reply.body.get("tokenize_response"), text))
