"""Asks a running server for token probabilities. Ollama and TGI take no ids, so they cannot be run."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tokcheck.model.errors import EncodeError, UnsupportedError
from tokcheck.running.network import LIKELIEST, Floats, Integers, RunningNetwork, Scores
from tokcheck.runtimes.servers.llama_server import LlamaServer
from tokcheck.runtimes.servers.server import Server
from tokcheck.runtimes.servers.transformers_based import Sglang, Vllm

# A token's id and its log probability. JSON has no NaN, so servers write null.
Choice = tuple[int, float | None]
# Each position costs llama-server a request.
_MOST_POSITIONS = 48
# vLLM's default for --max-logprobs.
_MOST_CHOICES = 20


class ServedNetwork(RunningNetwork):
    route: str

    def __init__(self, server: LlamaServer | Vllm | Sglang) -> None:
        self._server = server

    @abstractmethod
    def _choices(self, ids: Sequence[int], positions: Sequence[int]) -> Mapping[int, Sequence[Choice]]:
        """The likeliest tokens after each position."""

    @contextmanager
    def _asking(self, body: Mapping[str, Any], route: str = "") -> Iterator[Any]:
        client, route = self._server.client, route or self.route
        reply = self._server.post(route, body, is_slow=True)
        if reply.status == 500:
            raise EncodeError(client.complaint(reply) or "the server answers with status 500")
        document = client.accepted(reply)
        try:
            yield document
        except (LookupError, TypeError, ValueError, AttributeError):
            raise client.nonsense(route, "token ids with their probabilities") from None

    def score(self, ids: Sequence[int], positions: Sequence[int], asked: Integers | None) -> Scores:
        found = self._choices(ids, positions)
        if not (width := min(map(len, found.values()), default=0)):
            raise EncodeError("it gives no probabilities")
        rows = [sorted(row, key=lambda choice: -(choice[1] or 0))[:width] for row in found.values()]
        tokens = np.array([[token for token, _ in row] for row in rows])
        logprobs = np.array([[logprob for _, logprob in row] for row in rows], np.float32)
        return Scores(np.array(list(found)), tokens[:, 0], tokens, logprobs)


def _choice(token: Any, logprob: Any) -> Choice:
    return int(token), None if logprob is None else float(logprob)


class _LlamaServerNetwork(ServedNetwork):
    route = "/completion"

    def _choices(self, ids: Sequence[int], positions: Sequence[int]) -> dict[int, list[Choice]]:
        found = {}
        for place in positions[:: -(-len(positions) // _MOST_POSITIONS)]:
            request = {"prompt": ids[: place + 1], "n_predict": 1, "n_probs": LIKELIEST, "temperature": 0}
            with self._asking(request | {"cache_prompt": True, "post_sampling_probs": False}) as reply:
                # It gives none while it holds back part of a character.
                for step in reply.get("completion_probabilities", [])[:1]:
                    found[place] = [_choice(it["id"], it["logprob"]) for it in step["top_logprobs"]]
        return found

    def generate(self, ids: Sequence[int], most: int, stops: Collection[int]) -> list[int]:
        request = {
            "prompt": ids,
            "n_predict": most,
            "temperature": 0,
            "samplers": ["temperature"],
            "return_tokens": True,
        }
        with self._asking(request) as reply:
            return list(map(int, reply["tokens"]))

    def embed(self, texts: Sequence[Sequence[int]]) -> list[Floats]:
        with self._asking({"content": texts}, "/embedding") as reply:
            return [np.array(it["embedding"], np.float32, ndmin=2) for it in sorted(reply, key=lambda it: it["index"])]


class _VllmNetwork(ServedNetwork):
    route = "/v1/completions"

    def _choices(self, ids: Sequence[int], positions: Sequence[int]) -> dict[int, list[Choice]]:
        with self._asking({"prompt": ids, "max_tokens": 1, "prompt_logprobs": _MOST_CHOICES}) as reply:
            steps = reply["choices"][0]["prompt_logprobs"][1:]
            known = (place for place in positions if place < len(steps))
            return {place: [_choice(token, it["logprob"]) for token, it in steps[place].items()] for place in known}

    def generate(self, ids: Sequence[int], most: int, stops: Collection[int]) -> list[int]:
        request = {"prompt": ids, "max_tokens": most, "temperature": 0, "repetition_penalty": 1, "logprobs": 0}
        with self._asking(request | {"return_tokens_as_token_ids": True}) as reply:
            return [int(token.removeprefix("token_id:")) for token in reply["choices"][0]["logprobs"]["tokens"]]


class _SglangNetwork(ServedNetwork):
    route = "/generate"

    def _choices(self, ids: Sequence[int], positions: Sequence[int]) -> dict[int, list[Choice]]:
        request = {"input_ids": ids, "sampling_params": {"max_new_tokens": 1}, "return_logprob": True}
        with self._asking(request | {"logprob_start_len": 0, "top_logprobs_num": _MOST_CHOICES}) as reply:
            steps = reply["meta_info"]["input_top_logprobs"][1:]
            return {place: [_choice(it[1], it[0]) for it in steps[place]] for place in positions if place < len(steps)}

    def generate(self, ids: Sequence[int], most: int, stops: Collection[int]) -> list[int]:
        sampling = {"max_new_tokens": most, "temperature": 0}
        with self._asking({"input_ids": ids, "sampling_params": sampling, "return_logprob": True}) as reply:
            return [int(it[1]) for it in reply["meta_info"]["output_token_logprobs"]]


def served_network(server: Server) -> ServedNetwork:
    if isinstance(server, LlamaServer):
        return _LlamaServerNetwork(server)
    if isinstance(server, Vllm):
        return _VllmNetwork(server)
    if isinstance(server, Sglang):
        return _SglangNetwork(server)
    raise UnsupportedError(f"{server.kind} gives no token probabilities by id; name the model's file instead")
