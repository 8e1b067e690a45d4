"""llama.cpp's llama-server, alone or as a router in front of several models."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from tokcheck.knowledge.families import MARKER_SHAPE
from tokcheck.knowledge.llamacpp import ROLE_NAMES, STOP_NAMES, STOP_NAMES_BY_PRE, STOP_ROLES
from tokcheck.model.batches import batches
from tokcheck.model.display import quote
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.limits import MAX_TOKENS
from tokcheck.model.setting import ENDS, Location, Role, Setting
from tokcheck.model.spelling import Spelling
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.chat.replies import ModelReply
from tokcheck.runtimes.llamacpp.chat.rendering import FALLBACK_TEMPLATE
from tokcheck.runtimes.purpose import RERANKED, Purpose
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.runtime import Pipeline
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.forcing import Returned
from tokcheck.runtimes.servers.server import Advice, Facts, Prompt, Server, choose_model, entries
from tokcheck.runtimes.servers.tables import BRACKETED, vocab_of_pieces

# The texts of a list are encoded apart and then joined, and a number among them is passed through.
_SEPARATOR = -1
_IDS_A_REQUEST = 16_384
_MOST_REFUSALS = 64
_CAPS = {"system": "supports_system_role", "tools": "supports_tools"}
# What differs between two spellings of one template.
_LAYOUT = re.compile(r"\\n|[-\s]")
# By `llama_vocab_type`.
_ALGORITHMS = {
    1: ("spm", Spelling.METASPACE),
    2: ("bpe", Spelling.BYTE_LEVEL),
    3: ("wordpiece", Spelling.METASPACE),
    4: ("unigram", Spelling.METASPACE),
    5: ("rwkv", Spelling.PLAIN),
}
_STOPS_BY_NAME = {
    *STOP_NAMES,
    *(name for names in STOP_NAMES_BY_PRE.values() for name in names),
    *(name for role in STOP_ROLES for name in ROLE_NAMES.get(role, ())),
}
_IN_THE_FILE = "the fault is in its GGUF: run `tokcheck fix GGUF --from SOURCE`"


class LlamaServer(Server):
    kind = "llama-server"
    library = program = "llama.cpp"
    table = "texts"
    chat_route = "/apply-template"
    omits_generation_prompt = parses_reasoning = True
    traits = replace(
        Server.traits,
        fills_every_row=True,
        has_fixed_pipelines=True,
        adds_tokens_to_chats=True,
        places_pictures=True,
        derives_stops=True,
        has_lenient_jinja=True,
    )
    advice = Advice(
        template="if llama-server has --chat-template, --chat-template-file or --no-jinja, take that out; otherwise "
        f"{_IN_THE_FILE}, or give it the source's template with --jinja --chat-template-file FILE",
        tokenizer=f"check -m, any --override-kv, and that the build is recent; otherwise {_IN_THE_FILE}",
        template_variables="--chat-template-kwargs",
        reasoning="start llama-server with `--reasoning-format deepseek`, and without --special, --skip-chat-parsing "
        "and --no-jinja; if it runs so already, this build does not know the template's tags",
        calls="start llama-server with `--jinja`, and without --skip-chat-parsing",
    )

    def __init__(self, client: Client, props: Mapping[str, Any], listing: Reply, wanted: str | None) -> None:
        models = entries(client.accepted(listing), "data", "id")
        model = choose_model(client, models, wanted)
        self._query, self._named, self._refusals = "", {}, 0
        self._rerank_lengths: dict[tuple[str, str], int | None] = {}
        if props.get("role") == "router":
            # A router loads a model at the first request for it, unless it is told not to.
            self._query = "?" + urlencode({"model": model} | ({} if wanted else {"autoload": "false"}))
            self._named = {"model": model}
            props = _props_behind_router(client, self._query, model, is_named=wanted is not None)
            models = entries(client.ask("/v1/models"), "data", "id")
        super().__init__(client, props.get("build_info"), model)
        meta = models.get(model, {}).get("meta")
        self._props, self._meta = props, meta if isinstance(meta, dict) else {}
        defaults = props.get("default_generation_settings")
        defaults = defaults.get("params") if isinstance(defaults, dict) else None
        self.ignores_eos = isinstance(defaults, dict) and defaults.get("ignore_eos") is True

    def post(self, route: str, body: Mapping[str, Any], is_slow: bool = False) -> Reply:
        """Sends a request to this model, also through a router."""
        return self.client.send(route + self._query, {**body, **self._named}, is_slow=is_slow)

    @property
    def has_template(self) -> bool:
        """For a GGUF without one the server shows its ChatML, even over a vocabulary that lacks ChatML's markers."""
        is_fallback = _LAYOUT.sub("", self.facts.template or "") == _LAYOUT.sub("", FALLBACK_TEMPLATE)
        return not is_fallback or "<|im_start|>" in self.facts.vocab.index

    @property
    def bits_a_weight(self) -> float | None:
        size, weights = self._meta.get("size"), self._meta.get("n_params")
        return 8 * size / weights if type(size) is int and type(weights) is int and size > 0 < weights else None

    @property
    def width(self) -> int | None:
        return width if type(width := self._meta.get("n_embd")) is int else None

    @property
    def stated_abilities(self) -> Mapping[str, bool]:
        stated = {name: self._told("chat_template_caps", key) for name, key in _CAPS.items()}
        return {name: value for name, value in stated.items() if value is not None}

    def _told(self, section: str, key: str) -> bool | None:
        found = self._props.get(section)
        return found[key] if isinstance(found, dict) and isinstance(found.get(key), bool) else None

    def rerank_length(self, query: str, document: str) -> int | None:
        if (query, document) not in self._rerank_lengths:
            reply = self.post("/v1/rerank", {"query": query, "documents": [document]}, is_slow=True)
            usage = reply.body.get("usage") if reply.status == 200 and isinstance(reply.body, dict) else None
            length = usage.get("prompt_tokens") if isinstance(usage, dict) else None
            self._rerank_lengths[query, document] = length if type(length) is int else None
        return self._rerank_lengths[query, document]

    def override(self, key: str, value: bool | int | str) -> str:
        shown = str(value).lower() if isinstance(value, bool) else value
        flag = f"--override-kv {key}={type(value).__name__}:{shown}"
        return (
            f"if llama-server has an --override-kv of this key, take that out; otherwise {_IN_THE_FILE}, or add {flag}"
        )

    def _describe(self) -> Facts:
        # This first request wakes a sleeping server, which then loads its model again.
        self._field("/tokenize", self.client.accepted(self.post("/tokenize", {"content": "a"}, True)), "tokens", list)
        ends, pieces = self._ends(), self._pieces()
        algorithm, spelling = _ALGORITHMS.get(self._vocab_type(pieces), ("unknown", Spelling.PLAIN))
        vocab = vocab_of_pieces(pieces, spelling, self._whole_tokens(pieces))
        completion = None if algorithm == "wordpiece" else self._complete()
        stop_ids = self._stop_ids(completion, len(pieces)) if completion else None
        ends["ids"] = self._roles(pieces, vocab, stop_ids or ()) | ends["ids"]
        stops = None if stop_ids is None else self._with_origins(stop_ids, vocab, ends["ids"].get("eos"))
        template = self._props.get("chat_template")
        has_logits = (
            completion is not None and completion.status != 501 and "logits" not in self.client.complaint(completion)
        )
        self.is_decoder = has_logits and algorithm != "unigram"
        return Facts(
            vocab,
            Pipeline(algorithm),
            **ends,
            stops=stops,
            template=template if isinstance(template, str) else None,
            purpose=self._purpose(completion, has_logits),
            has_vision=self._told("modalities", "vision"),
        )

    def _purpose(self, completion: Reply | None, has_logits: bool) -> Purpose:
        """The server's mode says more than its model. A route that the mode lacks refuses without running anything."""
        if self.rerank_length(*RERANKED) is not None:
            return Purpose.RERANKER
        if self.post("/v1/embeddings", {"input": "a"}, is_slow=True).status == 200:
            return Purpose.EMBEDDING
        if not has_logits:
            return Purpose.ENCODER
        return Purpose.DECODER if self.is_decoder and completion and not completion.is_absent else Purpose.UNKNOWN

    def _vocab_type(self, pieces: Sequence[bytes]) -> int:
        if type(stated := self._meta.get("vocab_type")) is int:
            return int(stated)
        return 1 if b"".join(pieces[i] for i in self._sure_ids("a") if i < len(pieces)).startswith(b" ") else 2

    def _size(self) -> int:
        """The number of tokens. A router does not list it, so there it is found by trying ids."""
        if type(stated := self._meta.get("n_vocab")) is int and 0 < stated <= MAX_TOKENS:
            return int(stated)
        known, beyond = max(self._sure_ids("a")), MAX_TOKENS
        while beyond - known > 1:
            middle = (known + beyond) // 2
            reply = self.post("/detokenize", {"tokens": [middle]})
            if reply.status in (400, 500):
                beyond = middle
            else:
                self.client.accepted(reply)
                known = middle
        if beyond == MAX_TOKENS:
            raise self.client.nonsense("/v1/models", "a list that gives the number of tokens")
        return beyond

    def _pieces(self) -> list[bytes]:
        size, pieces = self._size(), []
        runs = [list(range(start, min(start + _IDS_A_REQUEST, size))) for start in range(0, size, _IDS_A_REQUEST)]
        for ids in self.client.each("reading the tokens of", runs):
            reply = self.client.accepted(self.post("/tokenize", {"content": ids, "with_pieces": True}))
            try:
                found = [token["piece"] for token in reply["tokens"]]
                pieces += [piece.encode() if isinstance(piece, str) else bytes(list(piece)) for piece in found]
            except (KeyError, TypeError, ValueError):
                found = []
            if len(found) != len(ids):
                raise self.client.nonsense("/tokenize", "the piece of each id")
        return pieces

    def _whole_tokens(self, pieces: Sequence[bytes]) -> dict[int, Kind]:
        """A control token is matched only when special tokens are parsed, and a user-defined one always."""
        texts = {i: piece.decode("utf-8", "replace") for i, piece in enumerate(pieces) if BRACKETED.fullmatch(piece)}
        parsed, unparsed = (self._tokenize(list(texts.values()), False, parses) for parses in (True, False))
        kinds = {}
        for (i, text), one, other in zip(texts.items(), parsed, unparsed, strict=True):
            if one == [i] and (other != [i] or MARKER_SHAPE.fullmatch(text)):
                kinds[i] = Kind.USER_DEFINED if other == [i] else Kind.CONTROL
        return kinds

    def _roles(self, pieces: Sequence[bytes], vocab: Vocab, stops: Sequence[int]) -> dict[Role, Setting[int | None]]:
        roles: dict[Role, Setting[int | None]] = {}
        for end in ENDS:
            text = self._props.get(f"{end}_token")
            wanted = text.encode() if isinstance(text, str) and text else None
            if ids := [i for i, piece in enumerate(pieces) if piece == wanted]:
                likeliest = min(ids, key=lambda i: (i not in stops, vocab.kinds[i] != Kind.CONTROL))
                roles[end] = Setting(likeliest, Location(f"/props, {end}_token"))
        return roles

    def _complete(self) -> Reply:
        request = {"prompt": self._sure_ids("a"), "n_predict": 1, "ignore_eos": True, "logit_bias": []}
        # Some builds fail on a reply that ends inside a character, so the grammar allows only a letter.
        return self.post("/completion", {**request, "grammar": "root ::= [a-z]+"}, is_slow=True)

    def _stop_ids(self, reply: Reply, size: int) -> list[int] | None:
        """A request to ignore the EOS comes back with every id that was banned for it."""
        if reply.is_absent or reply.status in (400, 500):  # it serves only embeddings, or hides the route
            return None
        try:
            biases = self.client.accepted(reply)["generation_settings"]["logit_bias"]
            # JSON has no infinity, so a ban is written as null.
            return self._ids("/completion", [it["token"] for it in biases if it["bias"] is None], size) or None
        except (KeyError, TypeError):
            return None

    def _with_origins(self, ids: list[int], vocab: Vocab, eos: Setting[int | None] | None) -> dict[int, Setting[int]]:
        stops = (
            {eos.value: Setting(eos.value, eos.location)} if eos and eos.value is not None and eos.value in ids else {}
        )
        for i in ids:
            is_named = vocab.texts[i] in _STOPS_BY_NAME and not (eos and eos.value == i)
            stops.setdefault(i, Setting(i, Location("/completion, stop tokens"), "name" if is_named else "declared"))
        return {} if self.ignores_eos else stops

    def _tokenize(self, texts: Sequence[str], add_special: bool, parses: bool = True) -> list[list[int] | Failed]:
        # Only the first text of a list would get the special tokens.
        groups = [[text] for text in texts] if add_special else batches(texts)
        encoded = (self._batch(group, add_special, parses) for group in self.client.each("encoding with", groups))
        return [ids for results in encoded for ids in results]

    def _batch(self, texts: Sequence[str], add_special: bool, parses: bool) -> list[list[int] | Failed]:
        content = texts[0] if len(texts) == 1 else [item for text in texts for item in (_SEPARATOR, text)][1:]
        reply = self.post("/tokenize", {"content": content, "add_special": add_special, "parse_special": parses})
        if reply.status == 500 and (said := self.client.complaint(reply)) and self._refusals < _MOST_REFUSALS:
            # llama.cpp throws on a text that it cannot encode. Halving the batch finds that text.
            self._refusals += 1
            halves = (texts[: len(texts) // 2], texts[len(texts) // 2 :])
            return (
                [Failed(said)] if len(texts) == 1 else [i for half in halves for i in self._batch(half, False, parses)]
            )
        results: list[list[int]] = [[]]
        for token in self._field("/tokenize", self.client.accepted(reply), "tokens", list):
            if token == _SEPARATOR:
                results.append([])
            else:
                results[-1].append(token)
        if len(results) != len(texts):
            raise self.client.nonsense("/tokenize", "the ids of each text")
        return [self._ids("/tokenize", ids) for ids in results]

    def _detokenize(self, ids: Sequence[int], skip_special: bool) -> str | Failed:
        vocab = self.facts.vocab
        kept = [i for i in ids if not (skip_special and vocab.has(i) and vocab.kinds[i] == Kind.CONTROL)]
        reply = self.post("/detokenize", {"tokens": kept})
        if reply.is_absent:
            raise UnsupportedError("this llama-server has no /detokenize")
        return self._field("/detokenize", self.client.accepted(reply), "content", str)

    def _force(self, reply: ModelReply) -> Returned:
        if reply.kind == "call":
            return self._begin_with(reply)
        grammar = "root ::= " + " ".join(f"<[{token_id}]>" for token_id in self._sure_ids(reply.text))
        return self._if_forced(self._chat(reply, {"grammar": grammar}), reply)

    def _begin_with(self, call: ModelReply) -> Returned:
        """It takes no grammar beside tools. So the call is given as the start of the reply, which then has to end."""
        if not (stops := list(self.facts.stops or ())):
            raise UnsupportedError("no tool call can be forced on a llama-server without a stop token")
        messages = [*call.asked.messages, {"role": "assistant", "content": call.own_part}]
        options = {"chat_template_kwargs": {"enable_thinking": False}, "logit_bias": {str(stops[0]): 100}}
        returned = self._chat(call, {"messages": messages, "max_tokens": 1, **options})
        # Builds differ in how they read such a start, so one that finds no call in it proves nothing.
        if not (returned.calls or returned.refusal):
            raise UnsupportedError("no tool call can be forced on this llama-server")
        return returned

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        reply = self.post(self.chat_route, self._chat_request(conversation))
        if refusal := self._chat_refusal(conversation, reply):
            return refusal
        # The server has cut the template's own BOS and EOS off, and adds the vocabulary's when it encodes.
        text = self._field(self.chat_route, reply.body, "prompt", str)
        ids = self.encode_many([text], True)[0]
        if ids is None:
            return Failed(self.failures[text])
        before, after = (self.facts.vocab.surfaces(added).decode(errors="replace") for added in self._added())
        return Prompt(before + text + after, ids)


def _props_behind_router(client: Client, query: str, model: str, is_named: bool) -> Mapping[str, Any]:
    reply = client.send("/props" + query, is_slow=True)
    if reply.status == 400 and not is_named:
        name = quote(client.printable(model, 100), 100)
        raise client.error(f"the router has not loaded {name}; name it with --model to have it loaded")
    if not isinstance(props := client.accepted(reply), dict):
        raise client.nonsense("/props", "an object")
    return props
