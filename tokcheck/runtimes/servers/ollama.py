"""A running Ollama. It shows its GGUF's tokenizer keys, and gives ids only by running the model."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tokcheck.model import gguf as keys
from tokcheck.model import limits
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.gguf import Field, GgufType, Header
from tokcheck.model.ollama import Command, Modelfile
from tokcheck.model.setting import Location, Setting
from tokcheck.model.vocab import Kind
from tokcheck.runtimes.chat.conversations import CONVERSATIONS, Conversation
from tokcheck.runtimes.chat.prompts import prompt_ids
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.registry import resolve
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.server import Advice, Facts, Prompt, Server, choose_model, entries, with_arguments

# The model has to read this, so it is short. It touches the space prefix, each kind of split, and a marker's spaces.
_SAMPLE = "Hello I'M here, it's 12345 camelCase!\n\n  x=>y;\r\n\tcafé Cửa Việt 早上 🙂 a/b {marker} b{marker}\nc"
_SOLO_PROBES = 24
_SCALARS = {bool: GgufType.BOOL, int: GgufType.UINT32, float: GgufType.FLOAT32, str: GgufType.STRING}
_ARRAYS: dict[str, tuple[GgufType, set[type]]] = {
    keys.TOKENS_KEY: (GgufType.STRING, {str}),
    keys.MERGES_KEY: (GgufType.STRING, {str}),
    keys.TYPES_KEY: (GgufType.INT32, {int}),
    keys.SCORES_KEY: (GgufType.FLOAT32, {int, float}),
}
_CHARSMAP_KEY = "tokenizer.ggml.precompiled_charsmap"
_MORE_STOPS_KEY = "tokenizer.ggml.eos_token_ids"
_BUILT_IN_CODE = re.compile(r"(?m)^(RENDERER|PARSER) (\S+)$")
_STOP = re.compile(r'(?m)^stop +(".*")$')


class OllamaServer(Server):
    """Encodes the shown tables with tokcheck's own encoder, as long as the server gives the same ids for a sample."""

    kind = "Ollama"
    library = "llama.cpp"
    program = "ollama"
    table_route = "/api/show"
    chat_route = "/api/chat"
    sets_system_message = True
    no_decoding = "Ollama has no route that decodes"
    advice = Advice(
        template="correct TEMPLATE and SYSTEM in the Modelfile, then run `ollama create` again",
        tokenizer="Ollama has no flag for this: repair the GGUF with `tokcheck fix FILE --from SOURCE`, then run "
        "`ollama create` again",
    )

    def __init__(self, client: Client, version: object, wanted: str | None) -> None:
        models = entries(client.ask("/api/tags"), "models", "name")
        spellings = {name.lower(): name for name in models}
        known = wanted and (spellings.get(wanted.lower()) or spellings.get(f"{wanted.lower()}:latest") or wanted)
        super().__init__(client, version, choose_model(client, models, known))
        if models[self.model].get("remote_host"):
            raise client.error("Ollama passes this model's requests on to another host, so tokcheck sends none")
        running = entries(client.send("/api/ps").body, "models", "name").get(self.model)
        if wanted is None and running is None:
            self.unconfirmed = "Ollama has not loaded the model; name it with --model to have it loaded"
        # A request with another context size would make Ollama load the model again.
        context = running and running.get("context_length")
        self._options = {"num_predict": 1} | ({"num_ctx": context} if type(context) is int and context > 0 else {})
        request = {"model": self.model, "verbose": True}
        self._shown = client.ask("/api/show", request, is_slow=True, most_bytes=limits.MAX_TABLE_BYTES)
        listed = self._shown.get("capabilities") if isinstance(self._shown, dict) else None
        self._capabilities = listed if isinstance(listed, list) else None
        self._stored = resolve(self._as_file())
        self._is_imitated = True
        self.table, self.traits = "whole", replace(self._stored.traits, is_opaque=True)
        self.modelfile = self._stored.artifact.modelfile
        self.stop_strings = self._stored.chat.stop_strings()

    def post(self, route: str, body: Mapping[str, Any], is_slow: bool = True) -> Reply:
        """Sends a request that loads the model, and lets it write one token at most."""
        if self.unconfirmed:
            raise UnsupportedError(self.unconfirmed)
        request = {"model": self.model, "stream": False, "options": self._options, **body}
        return self.client.send(route, request, is_slow=is_slow)

    @property
    def stated_abilities(self) -> Mapping[str, bool]:
        listed = self._capabilities
        return {} if listed is None else {"tools": "tools" in listed, "reasoning": "thinking" in listed}

    @property
    def width(self) -> int | None:
        config = self._stored.config
        return config.hidden.value if config and config.hidden else None

    def _as_file(self) -> Artifact:
        metadata = dict(self._metadata(self._field("/api/show", self._shown, "model_info", dict)))
        if not (tokens := metadata.get(keys.TOKENS_KEY)):
            raise self.client.error("Ollama shows no tokens for this model; it may not be a GGUF")
        limits.refuse_above(limits.MAX_TOKENS, len(tokens.value), "tokens", self.client.address.shown)
        texts = {key: value for key, value in self._shown.items() if isinstance(value, str)}
        commands = [Command(*found) for found in _BUILT_IN_CODE.findall(texts.get("modelfile", ""))]
        commands += [Command("PARAMETER", _unquoted(it), "stop") for it in _STOP.findall(texts.get("parameters", ""))]
        commands += [Command("SYSTEM", texts["system"])] if texts.get("system") else []
        if "{%" in (template := texts.get("template", "")):  # from 0.30, the GGUF's own Jinja may be in force
            metadata[keys.TEMPLATE_KEY] = Field(GgufType.STRING, template)
        elif template:
            commands.append(Command("TEMPLATE", template))
        return Artifact(
            self.client.address.shown, Format.GGUF, Header(3, metadata), modelfile=Modelfile(tuple(commands))
        )

    def _metadata(self, info: Mapping[str, Any]) -> Iterator[tuple[str, Field]]:
        """JSON has lost the types of the values, so they get those that llama.cpp expects."""
        for key, value in info.items():
            if key in _ARRAYS and value:
                item_type, allowed = _ARRAYS[key]
                if not isinstance(value, list) or not allowed.issuperset(map(type, value)):
                    raise self.client.nonsense("/api/show", f"a table in {key}")
                yield key, Field(GgufType.ARRAY, value, item_type)
            elif key == _CHARSMAP_KEY:
                with suppress(TypeError, ValueError):
                    raw = base64.b64decode(value) if isinstance(value, str) else bytes(list(value))
                    yield key, Field(GgufType.ARRAY, list(raw), GgufType.UINT8)
            elif type(value) in _SCALARS:
                yield key, Field(_SCALARS[type(value)], value)

    def _describe(self) -> Facts:
        stored = self._stored
        self._confirm_ids()
        more = self._shown["model_info"].get(_MORE_STOPS_KEY)
        listed = [i for i in more if type(i) is int and stored.vocab.has(i)] if isinstance(more, list) else []
        return Facts(
            stored.vocab,
            stored.pipeline,
            stored.ids,
            stored.add_bos,
            stored.add_eos,
            {i: Setting(i, Location(_MORE_STOPS_KEY)) for i in listed} | dict(stored.stops or {}),
            self._shown.get("template") if isinstance(self._shown.get("template"), str) else None,
            stored.purpose,
            stored.declared_kinds,
            None if self._capabilities is None else "vision" in self._capabilities,
        )

    def _confirm_ids(self) -> None:
        """Ollama has a tokenizer of its own for some models, and overrides some keys, so the tables may mislead."""
        try:
            sample = _SAMPLE.format(marker=self._stored.text_of(self._fence()))
            real = self._real_ids(sample)
        except UnsupportedError as error:
            self.unconfirmed = str(error)
            if self._stored.encode_error:
                raise self.client.error(f"its ids cannot be had: {error}") from None
            return
        if self._stored.encode_error or real != self._stored.encode(sample):
            self._is_imitated, self.most_probes, self.table = False, _SOLO_PROBES, "texts"

    def _fence(self) -> int:
        """A stop token. No reply holds one, so among the ids of prompt and reply it marks the prompt's end."""
        vocab = self._stored.vocab
        fences = (i for i in self._stored.stops or () if vocab.kinds[i] == Kind.CONTROL)
        if (fence := next(fences, None)) is None:
            raise UnsupportedError("Ollama gives ids only with a reply, and no stop token can part the two")
        return fence

    def _real_ids(self, text: str) -> list[int]:
        fence = self._fence()
        request: dict[str, Any] = {"prompt": text + self._stored.text_of(fence), "template": "{{ .Prompt }}"}
        if self._shown.get("messages"):
            request["context"] = []  # or the Modelfile's messages come first
        reply = self.post("/api/generate", request)
        if reply.status == 400:  # as for an embedding model
            raise UnsupportedError(f"Ollama gives ids only by generating: {self.client.complaint(reply)}")
        document = self.client.accepted(reply)
        ids = self._ids("/api/generate", document.get("context", []) if isinstance(document, dict) else None)
        if fence not in ids:
            raise UnsupportedError("this Ollama does not give the ids of a prompt")
        return ids[: len(ids) - 1 - ids[::-1].index(fence)]

    def _tokenize(self, texts: Sequence[str], add_special: bool) -> list[list[int] | Failed]:
        stored = self._stored
        if self._is_imitated:
            results = zip(texts, stored.encoder.encode_many(texts, add_special), strict=True)
            return [
                Failed(stored.why_fails(text) or "it gives no ids") if ids is None else ids for text, ids in results
            ]
        ends = ((stored.id_of(end) if add_special and stored.adds(end) else None) for end in ("bos", "eos"))
        before, after = ([] if token_id is None else [token_id] for token_id in ends)
        asked = self.client.each("encoding with", texts)
        return [[*before, *(self._real_ids(text) if text else ()), *after] for text in asked]

    def imitate(self, variables: Mapping[str, str], conversations: Sequence[Conversation]) -> Rendered:
        stored = self._stored
        name = stored.chat.template_for(conversations[0])
        return stored.chat.render_conversations(name, variables, conversations) if name else Rendered()

    def _request(self, conversation: Conversation) -> dict[str, Any]:
        if conversation.has_parts or conversation.template_arguments:
            raise UnsupportedError("Ollama's /api/chat takes neither content in parts nor variables for the template")
        messages = [with_arguments(message, as_text=False) for message in conversation.messages]
        return {"messages": messages} | ({"tools": list(conversation.tools)} if conversation.tools else {})

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        if self.unconfirmed:
            return self._imitated_prompt(conversation)
        reply = self.post(self.chat_route, {**self._request(conversation), "_debug_render_only": True})
        if refusal := self._chat_refusal(conversation, reply):
            return refusal
        if not isinstance(reply.body, dict) or "_debug_info" not in reply.body:
            raise UnsupportedError("this Ollama does not show its prompts")
        text = self._field(self.chat_route, reply.body["_debug_info"], "rendered_template", str)
        if (ids := self.encode_many([text], False)[0]) is None:
            return Failed(self.failures[text])
        bos = self._stored.id_of("bos")
        if (
            bos is None
            or not self._stored.adds("bos")
            or (ids[:1] == [bos] and not self._doubles_bos(conversation, ids))
        ):
            return Prompt(text, ids)
        return Prompt(self._stored.text_of(bos) + text, [bos, *ids])

    def _doubles_bos(self, conversation: Conversation, ids: list[int]) -> bool:
        """Versions differ in whether they drop the template's own BOS, so the tokens of one real chat are counted."""
        question = CONVERSATIONS["question"]
        if conversation != question:
            asked = self.prompt(question)
            return isinstance(asked, Prompt) and asked.ids[:2] == ids[:1] * 2
        document = self.client.accepted(self.post(self.chat_route, self._request(question)))
        return self._field(self.chat_route, document, "prompt_eval_count", int) == len(ids) + 1

    def _imitated_prompt(self, conversation: Conversation) -> Prompt:
        stored = self._stored
        rendered = self.imitate(stored.chat.template_variables(), [conversation])
        if self._shown.get("messages") or (text := rendered.texts.get(conversation.name)) is None:
            raise UnsupportedError(self.unconfirmed)
        ids = prompt_ids(stored, text)
        is_added = len(ids) > len(stored.encode(text) or ()) and stored.adds("bos")
        return Prompt((stored.text_of(stored.id_of("bos")) if is_added else "") + text, ids)

    def _detokenize(self, ids: Sequence[int], skip_special: bool) -> str | Failed:
        """Ollama has no route for it, so this is what llama.cpp streams for the shown tokens."""
        return self._stored.decode_many([ids], skip_special, streamed=True)[0]


def _unquoted(literal: str) -> str:
    """Reads a string as Go prints it, which is JSON but for rare escapes."""
    try:
        return str(json.loads(literal))
    except ValueError:
        return literal[1:-1]
