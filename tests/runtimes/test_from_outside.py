"""A runtime and a rule that tokcheck has never heard of work with the rules as they are."""

import re
from dataclasses import dataclass

import pytest

import tokcheck
from tests.support import problems
from tokcheck.api.inputs import open_model
from tokcheck.compare import catalog
from tokcheck.compare.rule import REGISTRY, Fault, Stage, rule
from tokcheck.compare.runner import run_rules
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.run import Run
from tokcheck.model.setting import Location, Setting
from tokcheck.model.spelling import BYTE_ALPHABET, Spelling
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes import registry
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.runtime import ChatFacet, Model, Pipeline, Runtime, TokenizerFacet
from tokcheck.runtimes.traits import Traits

MARKERS = {"<|turn|>": 256, "<|end_of_turn|>": 257, "<|done|>": 258}
TURN, END_OF_TURN, DONE = MARKERS.values()


@dataclass(frozen=True)
class Deployment:
    """One token for each byte, and a chat format that is a Python format string."""

    turn: str = "<|turn|>{role}\n{content}<|end_of_turn|>"
    stops: tuple = (END_OF_TURN, DONE)
    forgets_case: bool = False

    def encode_many(self, texts, add_special):
        return [self._encode(text.lower() if self.forgets_case else text) for text in texts]

    def decode_many(self, sequences, skip_special, streamed):
        names = {token_id: b"" if skip_special else text.encode() for text, token_id in MARKERS.items()}
        spelled = (b"".join(names[i] if i in names else bytes([i]) for i in ids) for ids in sequences)
        return [raw.decode(errors="replace") for raw in spelled]

    def _encode(self, text):
        pieces = re.split(f"({'|'.join(map(re.escape, MARKERS))})", text)
        return [i for piece in pieces for i in ([MARKERS[piece]] if piece in MARKERS else piece.encode())]


DEPLOYMENTS = {
    "pigeon://source": Deployment(),
    "pigeon://copy": Deployment(),
    "pigeon://lowercase": Deployment(forgets_case=True),
    "pigeon://runs-on": Deployment(stops=(DONE,)),
    "pigeon://colon": Deployment(turn="<|turn|>{role}: {content}<|end_of_turn|>"),
    "pigeon://deaf": Deployment(turn="<|turn|>{role}\n<|end_of_turn|>"),
}


class PigeonTokenizer(TokenizerFacet):
    def encoder(self):
        return self.model.artifact.content

    def decoder(self):
        return self.model.artifact.content


class PigeonChat(ChatFacet):
    def render(self, name, variables):
        turn = self.model.template_texts[name]
        prompt = turn.partition("{content}")[0].format(role="assistant")
        texts = {}
        for key, chat in CONVERSATIONS.items():
            texts[key] = "".join(turn.format(**{"content": "", **said}) for said in chat.messages)
            if chat.add_generation_prompt:
                texts[key] += prompt
        return Rendered(texts)


class Pigeon(Runtime):
    """Like a server, it has no file."""

    library = "pigeon"
    traits = Traits(is_opaque=True)
    tokenizer, chat = PigeonTokenizer, PigeonChat

    @classmethod
    def open(cls, name):
        return Artifact(name, Format.OTHER, DEPLOYMENTS[name]) if name in DEPLOYMENTS else None

    @classmethod
    def accepts(cls, artifact):
        return isinstance(artifact.content, Deployment)

    @classmethod
    def load(cls, artifact):
        kinds = bytes([Kind.NORMAL] * 256 + [Kind.CONTROL] * len(MARKERS))
        return Model(
            artifact,
            cls(),
            Vocab([*BYTE_ALPHABET, *MARKERS], kinds, Spelling.BYTE_LEVEL),
            kinds,
            Pipeline("bytes"),
            {"tokens": "/vocabulary"},
            stops={i: Setting(i, Location("/stops")) for i in artifact.content.stops},
            templates={"default": Setting(artifact.content.turn, Location("/format"))},
        )


@pytest.fixture(autouse=True)
def pigeon(monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", [Pigeon])


def test_a_healthy_model_passes_and_is_not_called_identical_unseen():
    report = tokcheck.compare("pigeon://source", "pigeon://copy")
    assert (problems(report), report.skipped) == ([], ())
    assert (report.pairs[0].verdict, report.pairs[0].runtimes) == ("equivalent", ("pigeon", "pigeon"))
    assert tokcheck.load("pigeon://source").encode("Hi<|done|>") == [72, 105, DONE]


def test_a_runtime_that_cannot_decode_is_skipped(monkeypatch):
    monkeypatch.delattr(PigeonTokenizer, "decoder")
    report = tokcheck.compare("pigeon://source", "pigeon://copy")
    assert (problems(report), {skip.reason for skip in report.skipped}) == ([], {"pigeon cannot decode"})


def test_the_encode_rules_prove_a_difference():
    report = tokcheck.compare("pigeon://source", "pigeon://lowercase")
    example = report.pairs[0].counterexample
    assert not report.ok
    assert example["reference"]["ids"] == list(example["text"].encode())
    assert example["candidate"]["ids"] == list(example["text"].lower().encode())


def test_the_stop_rules_work():
    assert ("stop-token-lost", "error") in problems(tokcheck.compare("pigeon://source", "pigeon://runs-on"))
    assert problems(tokcheck.check("pigeon://runs-on")) == [("turn-end-not-stop", "error")]


def test_the_chat_rules_see_the_runtimes_own_rendering():
    assert problems(tokcheck.compare("pigeon://source", "pigeon://colon")) == [("template-mismatch", "error")]
    assert problems(tokcheck.check("pigeon://deaf")) == [("template-drops-content", "error")]


@pytest.fixture
def costly_rule():
    catalog.all_rules()

    @rule(Stage.WEIGHTS, reads=["ids"], effect="computes", on_request="run")
    def flies_badly(model):
        """Takes hours."""
        yield Fault("it does not fly", "wings")

    catalog.all_rules.cache_clear()
    yield
    REGISTRY.pop()
    catalog.all_rules.cache_clear()


def test_a_costly_rule_runs_only_on_request(costly_rule):
    model = open_model("pigeon://source")
    unasked, asked = (run_rules(None, model, Run(runs_models=runs)).ledger for runs in (False, True))
    errors = [[entry.rule.name for entry in ledger.entries if entry.severity == "error"] for ledger in (unasked, asked)]
    assert (errors, unasked.skipped) == ([[], ["flies-badly"]], [])
