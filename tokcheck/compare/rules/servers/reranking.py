"""What a server shows of its reranker."""

from __future__ import annotations

from collections.abc import Iterator

from tokcheck.compare.rule import UncheckedError
from tokcheck.compare.rules.purposes.reranker_parts import CONVERT_AGAIN, Lack
from tokcheck.runtimes.purpose import RERANKED
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.servers.runtime import server_of


def lacks_of_server(model: Model) -> Iterator[Lack]:
    """llama-server shows no tensors, but it counts the tokens that it made of a query and a document."""
    server = server_of(model)
    if server is None or (total := server.rerank_length(*RERANKED)) is None:
        raise UncheckedError(f"{model.runtime.name} does not show how it joins a query and a document")
    around = total - sum(len(model.encode(text) or ()) for text in RERANKED)
    if server.is_decoder and around <= 4:  # at most BOS, EOS, a separator and EOS again
        lack = "a judging prompt, so its GGUF was converted as a chat model, which has no head (`cls.output`) either"
        yield Lack(lack, "/v1/rerank", CONVERT_AGAIN)
    elif around < 2:
        advice = "turn `add_bos_token` and `add_eos_token` on in the GGUF"
        yield Lack("the special tokens that open a pair and part its texts", "/v1/rerank", advice)
