"""Servers on loopback that answer as the sources of vLLM, SGLang, TGI and llama-server say they do.

They stand in for the routes and the shapes of the replies. The ids are those of a fixture folder. `RecordedVllm`
replays what the real vLLM said.
"""

import hashlib
import json
import threading
from datetime import datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import jinja2

import tokcheck
from tests.support import FIXTURES

NOT_FOUND = 404, {"detail": "Not Found"}
VLLM_REPLIES = Path(__file__).with_name("vllm_replies.jsonl")


def request_key(route, body):
    return hashlib.sha256(json.dumps([route, body], sort_keys=True).encode()).hexdigest()[:12]


@cache
def recorded(setup):
    entries = map(json.loads, VLLM_REPLIES.read_text("utf-8").splitlines())
    return {entry["key"]: entry for entry in entries if entry["setup"] == setup}


class _Tokenizer:
    """A fixture's tokenizer. Its answers are kept, since each one costs a call to a child process."""

    def __init__(self, path):
        loaded = tokcheck.load(path)
        self.loaded, self.tokens = loaded, loaded.tokens
        self.special_ids, self.chat_templates = loaded.special_ids, loaded.chat_templates
        self.encode, self._decode = cache(loaded.encode), cache(loaded.decode)

    def decode(self, ids, skip_special=False):
        return self._decode(tuple(ids), skip_special=skip_special)


_load = cache(_Tokenizer)


class StandIn:
    """A subclass has a method for each route, which returns the JSON, or a status and the JSON or bytes."""

    def __init__(self, folder=FIXTURES / "bpe", *, template=None, key=None, prefix="", change=str, doubles_bos=False):
        self.tokenizer, self.change, self.doubles_bos = _load(folder), change, doubles_bos
        self.template = self.tokenizer.chat_templates.get("default", "") if template is None else template
        self.key, self.prefix = key, prefix
        self.requests, self.headers, self.connections = [], {}, 0

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.stand_in, self._server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.005], daemon=True).start()
        return self

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def is_guarded(self, route):
        return True

    def answer(self, path, body, headers):
        route = urlsplit(path).path
        if not route.startswith(self.prefix):
            return NOT_FOUND
        route = route.removeprefix(self.prefix)
        if self.key and self.is_guarded(route) and headers.get("Authorization") != f"Bearer {self.key}":
            return 401, {"error": f"Unauthorized: {headers.get('Authorization')}"}
        method = getattr(self, "on" + route.replace("/", "_").replace("-", "_"), None)
        return method(body) if method else NOT_FOUND

    def encode(self, text, add_special):
        return self.tokenizer.encode(self.change(text), add_special=add_special)

    def render(self, body):
        ids = self.tokenizer.special_ids
        tokens = {f"{end}_token": self.tokenizer.tokens[ids[end]] for end in ("bos", "eos")}
        messages = [{**message, "content": _as_text(message.get("content"))} for message in body["messages"]]
        prompted = body.get("add_generation_prompt", True)
        variables = {"messages": messages, "add_generation_prompt": prompted, "strftime_now": datetime.now().strftime}
        return _compiled(self.template).render(**variables, **tokens)


_compiled = cache(jinja2.Template)


def _as_text(content):
    return "\n".join(part["text"] for part in content) if isinstance(content, list) else content or ""


class Vllm(StandIn):
    models = ("org/ferry",)

    def is_guarded(self, route):
        return route.startswith("/v1")

    def on_version(self, _):
        return {"version": "0.32.0"}

    def on_v1_models(self, _):
        return {"data": [{"id": name, "owned_by": "vllm", "root": name, "parent": None} for name in self.models]}

    def on_tokenize(self, body):
        if "messages" in body and not self.template:
            return next((400, it["reply"]) for it in recorded("base model").values() if it["status"] == 400)
        if "messages" in body:
            ids = self.encode(self.render(body), self.doubles_bos)
        else:
            ids = self.encode(body["prompt"], body.get("add_special_tokens", True))
        stored = [self.tokenizer.tokens[i] for i in ids] if body.get("return_token_strs") else None
        return {"tokens": ids, "count": len(ids), "max_model_len": 512, "token_strs": stored}

    def on_detokenize(self, body):
        return {"prompt": self.tokenizer.decode(i for i in body["tokens"] if i < len(self.tokenizer.tokens))}


class RecordedVllm(Vllm):
    """Only plain texts are worked out. A chat that was never recorded is an error: run scripts/record_vllm.py."""

    def __init__(self, setup, folder=FIXTURES / "bpe"):
        super().__init__(folder)
        self.replies, self.unrecorded = recorded(setup), []

    def answer(self, path, body, headers):
        if body is not None and "messages" not in body:
            return super().answer(path, body, headers)
        entry = self.replies.get(request_key(path, body))
        if entry is None:
            self.unrecorded.append(body)
            return NOT_FOUND
        reply = entry["reply"]
        if "tokens" in reply:
            reply = {**reply, "token_strs": [self.tokenizer.tokens[i] for i in reply["tokens"]]}
        return entry["status"], reply


class Sglang(StandIn):
    def on_v1_models(self, _):
        return {"data": [{"id": "org/ferry", "owned_by": "sglang"}]}

    def on_model_info(self, _):
        return {"model_path": "org/ferry", "tokenizer_path": "org/ferry", "is_generation": True}

    def on_tokenize(self, body):
        prompt, add_special = body.get("prompt"), body.get("add_special_tokens", True)
        if prompt is None:
            return {"tokens": self.encode(self.render({"messages": body["messages"]}), self.doubles_bos)}
        is_batch = isinstance(prompt, list)
        return {
            "tokens": [self.encode(it, add_special) for it in prompt] if is_batch else self.encode(prompt, add_special)
        }

    def on_detokenize(self, body):
        tokens, skips = body["tokens"], body.get("skip_special_tokens", True)
        if tokens and isinstance(tokens[0], list):
            return {"text": [self.tokenizer.decode(ids, skip_special=skips) for ids in tokens]}
        return {"text": self.tokenizer.decode(tokens, skip_special=skips)}


class Tgi(StandIn):
    def on_v1_models(self, _):
        return {"data": [{"id": "org/ferry", "owned_by": "org/ferry"}]}

    def on_info(self, _):
        return {"model_id": "org/ferry", "router": "text-generation-router", "version": "3.3.6"}

    def _tokens(self, text, add_special):
        pieces = ((i, self.tokenizer.tokens[i].replace("Ġ", " ")) for i in self.encode(text, add_special))
        return [{"id": i, "text": piece if piece in text else "", "start": 0, "stop": 0} for i, piece in pieces]

    def on_tokenize(self, body):
        return self._tokens(body["inputs"], True)

    def on_chat_tokenize(self, body):
        text = self.render({"messages": body["messages"]})
        return {"templated_text": text, "tokenize_response": self._tokens(text, self.doubles_bos)}


class LlamaServer(StandIn):
    """Serves a GGUF that has no weights, which the real one cannot."""

    def __init__(self, path, **options):
        super().__init__(path, **options)
        self.model = self.tokenizer.loaded._model

    def on_v1_models(self, _):
        kind = ("spm", "bpe", "wordpiece", "unigram").index(self.model.pipeline.algorithm) + 1
        return {
            "data": [
                {"id": "m", "owned_by": "llamacpp", "meta": {"n_vocab": len(self.model.vocab), "vocab_type": kind}}
            ]
        }

    def on_props(self, _):
        tokens = {f"{end}_token": self.model.text_of(self.model.id_of(end)) for end in ("bos", "eos")}
        return {"chat_template": self.template, **tokens}

    def on_tokenize(self, body):
        items = body["content"] if isinstance(body["content"], list) else [body["content"]]
        if body.get("with_pieces"):
            vocab = self.model.vocab
            return {"tokens": [{"id": i, "piece": list(vocab.surface(i)) * (vocab.kinds[i] != 5)} for i in items]}
        # Without `parse_special`, a control token is spelled out.
        plain = [it if isinstance(it, int) or body.get("parse_special", True) else it + it for it in items]
        encoded = ([it] if isinstance(it, int) else self.encode(it, body.get("add_special", False)) for it in plain)
        return {"tokens": [i for ids in encoded for i in ids]}

    def on_detokenize(self, body):
        return {"content": self.model.decode_many([body["tokens"]], streamed=True)[0]}

    def on_completion(self, _):
        return {"generation_settings": {"logit_bias": [{"token": i, "bias": None} for i in self.model.stops]}}

    def on_apply_template(self, body):
        if not self.template or "tools" in body:
            return NOT_FOUND
        bos = self.model.text_of(self.model.id_of("bos")) * self.model.adds("bos")
        return {"prompt": self.render(body).removeprefix(bos)}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.stand_in.connections += 1

    def do_GET(self):
        stand_in, raw = self.server.stand_in, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(raw) if raw else None
        stand_in.requests.append((self.path, body, dict(self.headers)))
        answer = stand_in.answer(self.path, body, self.headers)
        status, document = answer if isinstance(answer, tuple) else (200, answer)
        data = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **stand_in.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
