"""`python -m llama_cpp.server`. It shows the ids of a text, and neither its prompts nor its special tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tokcheck.model.errors import UnsupportedError
from tokcheck.runtimes.chat.conversations import Conversation
from tokcheck.runtimes.results import Failed
from tokcheck.runtimes.servers.server import Advice, Prompt, Server
from tokcheck.runtimes.servers.without_table import AlwaysWrapping

TOKENIZE_ROUTE, _DETOKENIZE_ROUTE = "/extras/tokenize", "/extras/detokenize"


class LlamaCppPython(AlwaysWrapping):
    kind = "llama_cpp.server"
    library = "llama.cpp"
    table_route = chat_route = TOKENIZE_ROUTE
    traits = replace(Server.traits, fills_every_row=True, has_fixed_pipelines=True, derives_stops=True)
    advice = Advice(
        template="start it without --chat_format",
        tokenizer="check --model, --kv_overrides and the --hf_ options, and that llama-cpp-python is recent; "
        "`tokcheck compare SOURCE FILE` on the GGUF itself says more",
    )

    def _wrapped(self, text: str) -> list[int] | Failed:
        reply = self.post(TOKENIZE_ROUTE, {"input": text})
        if reply.status == 500:  # llama.cpp has thrown on the text
            return Failed(self.client.complaint(reply) or "status 500")
        ids = self._ids(TOKENIZE_ROUTE, self._field(TOKENIZE_ROUTE, self.client.accepted(reply), "tokens", list))
        for token_id in ids:
            self._seen.add(token_id, "")
        return ids

    def _detokenize(self, ids: Sequence[int], skip_special: bool) -> str | Failed:
        if not skip_special:
            raise UnsupportedError(f"{self.kind} always leaves special tokens out as it decodes")
        reply = self.post(_DETOKENIZE_ROUTE, {"tokens": list(ids)})
        if reply.status == 500:  # as for ids that end inside a character
            return Failed(self.client.complaint(reply) or "status 500")
        return self._field(_DETOKENIZE_ROUTE, self.client.accepted(reply), "text", str)

    def _prompt(self, conversation: Conversation) -> Prompt | Failed:
        raise UnsupportedError(f"{self.kind} does not show its prompts; check the GGUF for its template")
