"""Finds out which kind of server is at an address."""

from __future__ import annotations

from typing import Any

from tokcheck.model.run import Run
from tokcheck.runtimes.servers.address import parse_address
from tokcheck.runtimes.servers.client import Client, Reply
from tokcheck.runtimes.servers.llama_cpp_python import TOKENIZE_ROUTE, LlamaCppPython
from tokcheck.runtimes.servers.llama_server import LlamaServer
from tokcheck.runtimes.servers.ollama import OllamaServer
from tokcheck.runtimes.servers.server import Server, choose_model, entries, listing_of
from tokcheck.runtimes.servers.transformers_based import Sglang, Tgi, Vllm


def connect(name: str, run: Run) -> Server:
    """Raises `ServerError` unless a known kind of server answers, and has the model that `run.model` names."""
    client = Client(parse_address(name), run.progress)
    # `/api` may be a prefix of every route, or the start of Ollama's.
    for prefix in dict.fromkeys([client.prefix, client.prefix.removesuffix("/api")]):
        client.prefix, asking = prefix, _Asking(client)
        if server := _recognise(asking, run.model):
            return server
        if trouble := next((reply for reply in asking.replies if reply.status != 200 and not reply.is_absent), None):
            raise client.failure(trouble)
    raise client.error("it does not answer as llama-server, Ollama, vLLM, SGLang, TGI or llama_cpp.server does")


class _Asking:
    """Tries routes, and keeps the replies so that a failure can be explained."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.replies: list[Reply] = []

    def get(self, route: str) -> Reply:
        reply = self.client.send(route)
        if reply.is_denied and self._use_own_key(reply):
            reply = self.client.send(route)
        if reply.status in (429, 503):
            raise self.client.failure(reply)
        self.replies.append(reply)
        return reply

    def document(self, route: str, *keys: str) -> dict[str, Any] | None:
        """The route's object, if it has one of these keys."""
        reply = self.get(route)
        is_object = reply.status == 200 and isinstance(reply.body, dict)
        return reply.body if is_object and any(key in reply.body for key in keys) else None

    def _use_own_key(self, reply: Reply) -> bool:
        """A server's own variable is for the server on this computer, so no other host or kind is sent it."""
        if not self.client.address.is_loopback:
            return False
        if reply.software == "llama.cpp":
            return self.client.use_key("LLAMA_API_KEY")
        # vLLM guards only some routes, and this is not among them.
        version = self.client.send("/version") if reply.route == "/v1/models" else None
        is_vllm = version is not None and isinstance(version.body, dict) and list(version.body) == ["version"]
        return is_vllm and self.client.use_key("VLLM_API_KEY")


def _recognise(asking: _Asking, wanted: str | None) -> Server | None:
    """Servers imitate one another's routes, Ollama's most of all, so the order matters."""
    client, listing = asking.client, asking.get("/v1/models")
    models = entries(listing.body, "data", "id")
    owners = [entry.get("owned_by") for entry in models.values()]
    if "vllm" in owners:
        # Adapters and further names of one model all use its tokenizer.
        bases = {str(entry.get("root", name)): name for name, entry in models.items() if not entry.get("parent")}
        model = choose_model(client, models, wanted or (next(iter(bases.values())) if len(bases) == 1 else None))
        return Vllm(client, (asking.document("/version", "version") or {}).get("version"), model)
    if props := asking.document("/props", "default_generation_settings", "chat_template", "role"):
        return LlamaServer(client, props, listing, wanted)
    if "llamacpp" in owners:
        return None
    for route in ("/model_info", "/get_model_info"):
        if info := asking.document(route, "model_path"):
            return Sglang(client, info, choose_model(client, models or {str(info["model_path"]): {}}, wanted))
    if info := asking.document("/info", "model_id"):
        return Tgi(client, info.get("version"), choose_model(client, {str(info["model_id"]): {}}, wanted))
    if info := asking.document("/api/version", "version"):
        return OllamaServer(client, info["version"], wanted)
    if "me" in owners and asking.client.send(TOKENIZE_ROUTE).status == 405:
        return LlamaCppPython(client, None, choose_model(client, models, wanted))
    if models and all(reply.status == 200 or reply.is_absent for reply in asking.replies):
        raise client.error(
            "it speaks OpenAI's API, and has no route that shows its tokens or prompts, so check what it has loaded "
            f"instead: `tokcheck check MODEL`, with the folder, GGUF or Hub name of {listing_of(client, models)}"
        )
    return None
