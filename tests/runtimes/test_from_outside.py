"""A runtime and a rule that tokcheck has never heard of work with the rules as they are."""

import re
from dataclasses import dataclass, replace

import pytest

import tokcheck
from tests.support import problems
from tokcheck.api.inputs import open_model
from tokcheck.compare import catalog, needs
from tokcheck.compare.rule import REGISTRY, Fault, Stage, rule
from tokcheck.compare.runner import run_rules
from tokcheck.model.artifact import Artifact, Format
from tokcheck.model.parts import SIDE, excerpt
from tokcheck.model.run import Run
from tokcheck.model.setting import Location, Setting
from tokcheck.model.spelling import BYTE_ALPHABET, Spelling
from tokcheck.model.vocab import Kind, Vocab
from tokcheck.runtimes import registry
from tokcheck.runtimes.chat.conversations import CONVERSATIONS
from tokcheck.runtimes.chat.results import Rendered
from tokcheck.runtimes.purpose import Purpose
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


def test_a_candidate_that_can_only_encode_is_judged_by_its_ids(monkeypatch):
    def only_ids(artifact):
        model = load(artifact)
        hidden = excerpt(f"{SIDE} only encodes", shown=("ids",))
        return model if artifact.path.endswith("source") else replace(model, hidden=hidden, stops=None, templates=None)

    load = Pigeon.load
    monkeypatch.setattr(Pigeon, "load", only_ids)
    same, other = (tokcheck.compare("pigeon://source", f"pigeon://{name}") for name in ("copy", "lowercase"))
    assert (problems(same), same.pairs[0].verdict) == ([], "equivalent")
    assert "the candidate only encodes" in {skip.reason for skip in same.skipped}
    assert other.pairs[0].verdict == "different"


def test_one_model_is_judged_for_several_versions_of_several_runtimes():
    class OldPigeon(Pigeon):
        @classmethod
        def load(cls, artifact):
            """It reads only the last of the stops."""
            model = super().load(artifact)
            return replace(model, stops={DONE: model.stops[DONE]})

    class Dove(Pigeon):
        library = "dove"

    artifact = Pigeon.open("pigeon://source")
    ledgers = [run_rules(None, runtime.load(artifact)).ledger for runtime in (Pigeon, OldPigeon, Dove)]
    assert list(map(errors_in, ledgers)) == [[], ["turn-end-not-stop"], []]


def errors_in(ledger):
    return [entry.rule.name for entry in ledger.entries if entry.severity == "error"]


@pytest.fixture
def new_rule():
    """The `rule` decorator, for a rule that lasts as long as the test."""
    catalog.all_rules()
    released = len(REGISTRY)
    catalog.all_rules.cache_clear()
    yield rule
    del REGISTRY[released:]
    catalog.all_rules.cache_clear()


def test_a_costly_rule_runs_only_on_request(new_rule):
    @new_rule(Stage.WEIGHTS, reads=["ids"], effect="computes", on_request="run")
    def flies_badly(model):
        yield Fault("it does not fly", "wings")

    model = open_model("pigeon://source")
    unasked, asked = (run_rules(None, model, Run(runs_models=runs)).ledger for runs in (False, True))
    assert (errors_in(unasked), errors_in(asked), unasked.skipped) == ([], ["flies-badly"], [])


def test_a_rule_can_be_for_one_purpose_and_ask_about_abilities(new_rule, monkeypatch):
    @new_rule(Stage.CHAT, reads=["prompts"], effect="renders", needs=[needs.CHAT])
    def ignores_tools(model):
        if "find_ferry" not in model.chat.render("default", {}).texts["tools"]:
            yield Fault("it takes no tools", "/format")

    assert problems(tokcheck.check("pigeon://source")) == [("ignores-tools", "error")]
    monkeypatch.setattr(Pigeon, "purpose", lambda *_: Setting(Purpose.EMBEDDING, Location("/mode")))
    assert problems(tokcheck.check("pigeon://copy")) == []


def test_findings_about_single_tensors_stay_apart_and_their_effects_fold_in(new_rule):
    names = [f"blk.{layer}.ffn_up.weight" for layer in range(300)]

    @new_rule(Stage.WEIGHTS, reads=["ids"], effect="computes")
    def tensor_wet(model):
        yield from (Fault("it is wet", name, subjects=[name]) for name in (names[7], names[290]))

    @new_rule(Stage.WEIGHTS, reads=["ids"], effect="computes")
    def tensor_rusty(model):
        yield Fault("it is rusty", names[290], subjects=[names[290]])

    findings = tokcheck.check("pigeon://source").failing
    assert [(it.location, len(it.consequences)) for it in findings] == [(names[7], 0), (names[290], 1)]
    assert findings[0].fingerprint != findings[1].fingerprint


def test_a_new_format_inside_a_folder_is_encoded_by_its_own_runtime():
    folder = Artifact("folder", Format.FOLDER, parts={"pigeon.model": Pigeon.open("pigeon://source")})
    assert registry.resolve(folder).encode("Hi<|done|>") == [72, 105, DONE]
