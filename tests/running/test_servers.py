"""`--run` between stand-in servers, whose replies have the shapes that the sources of vLLM and SGLang give them."""

import math

import pytest

import tokcheck
from tests.runtimes.servers import stand_ins
from tests.runtimes.servers.conftest import serve  # noqa: F401
from tests.support import FIXTURES, problems


def likeliest(previous, shift=0):
    return [((previous + shift + rank) % 200, math.log(0.5 ** (rank + 1))) for rank in range(8)]


class Vllm(stand_ins.Vllm):
    choose = staticmethod(likeliest)

    def on_v1_completions(self, body):
        steps = [{str(token): {"logprob": logprob} for token, logprob in self.choose(i)} for i in body["prompt"][:-1]]
        return {"choices": [{"prompt_logprobs": [None, *steps], "logprobs": {"tokens": ["token_id:70"]}}]}


class Sglang(stand_ins.Sglang):
    def on_generate(self, body):
        steps = [[[logprob, token, None] for token, logprob in likeliest(i)] for i in body["input_ids"][:-1]]
        return {"meta_info": {"input_top_logprobs": [None, *steps], "output_token_logprobs": [[-1.0, 70, None]]}}


@pytest.mark.parametrize(
    ("choose", "found"),
    [
        (likeliest, []),
        (lambda previous: likeliest(previous, 50), [("outputs-differ", "error")]),
        (lambda previous: [(token, None) for token, _ in likeliest(previous)], [("run-fails", "error")]),
    ],
)
def test_one_server_against_another(serve, choose, found):  # noqa: F811
    candidate = Vllm()
    candidate.choose = choose
    report = tokcheck.compare(
        serve(Sglang()).url, serve(candidate).url, run=True, select=["outputs-differ", "run-fails"]
    )
    assert (problems(report), report.errors) == (found, ())


def test_a_server_that_takes_no_ids_is_status_2(serve):  # noqa: F811
    report = tokcheck.compare(serve(Sglang()).url, serve(stand_ins.Tgi()).url, run=True)
    assert report.exit_status == 2
    assert "gives no token probabilities by id" in report.errors[0].message


def test_a_reference_without_weights_is_refused():
    with pytest.raises(tokcheck.TokcheckError, match="it cannot be run: it holds no weights"):
        tokcheck.compare(FIXTURES / "bpe", FIXTURES / "bpe.gguf", run=True)
