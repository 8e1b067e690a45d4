"""Asks the real runtimes whether a mutant behaves differently, tokcheck what it finds, and both about its repair."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import tokcheck
from tests.conformance.conftest import CACHE
from tests.conformance.texts import seeded_texts, texts_around
from tests.fix.settling import unsettled

_EVERYDAY = [
    "Hello world",
    "",
    " The mill isn't far , is it ?",
    "a != b\n\n  3333+777",
    "Café ÜBER naïve 中文 🙂",
    "x" * 101,
]
_MOST_TOKENS = 800


class Score(NamedTuple):
    mutant: str
    changes: list  # the behaviours that differ from the subject's
    compared: list  # (severity, rule) for each new finding above a note
    checked: list
    is_repaired: bool = False  # `fix` has left no finding
    harm_left: tuple = ()  # the behaviours that differ all the same
    unsettled: tuple = ()  # the edits that later commands would make or take back

    @property
    def is_miss(self):
        return bool(self.changes) and not self.compared

    @property
    def is_false_alarm(self):
        return not self.changes and any(severity == "error" for severity, _ in self.compared)

    @property
    def is_wrong(self):
        return self.is_miss or self.is_false_alarm or bool(self.harm_left or self.unsettled)

    def __str__(self):
        after_fix = [*self.harm_left, *self.unsettled]
        return f"{self.mutant}\n    changes: {self.changes}\n    compare: {self.compared}\n    after fix: {after_fix}"


class Observer:
    """A child that runs observer.py. It is started again after a model has crashed it."""

    def __init__(self, python, is_main):
        self._command, self._is_main, self._child = [python, Path(__file__).with_name("observer.py")], is_main, None

    def observe(self, path, texts, sequences):
        pipe = subprocess.PIPE
        self._child = self._child or subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
        )
        request = {"path": str(path), "texts": texts, "sequences": sequences, "is_main": self._is_main}
        print(json.dumps(request), file=self._child.stdin, flush=True)
        if reply := self._child.stdout.readline():
            return {f"{name}{'' if self._is_main else ' (4)'}": seen for name, seen in json.loads(reply).items()}
        self.close()
        return {"aborts": "yes"}

    def close(self):
        if self._child:
            self._child.kill()
            with contextlib.suppress(BrokenPipeError):
                self._child.communicate()
        self._child = None


class Scorer:
    def __init__(self):
        self._observers = [Observer(sys.executable, True), Observer(CACHE / "transformers4/bin/python", False)]
        self._subject = None

    def close(self):
        for observer in self._observers:
            observer.close()

    def score(self, mutant):
        if self._subject != mutant.subject:
            self._prepare(mutant.subject)
        with tempfile.TemporaryDirectory() as folder:
            path = mutant.write(Path(folder))
            compared = self._new_findings(self._compared, tokcheck.compare, self._loaded, path)
            checked = self._new_findings(self._checked, tokcheck.check, path)
            changes = _differences(self._healthy, self._observe(path, self._texts, self._sequences))
            # Our texts cannot reach every merge and token, so the runtimes also get the proofs that tokcheck offers.
            if not changes and (proofs := [text for *_, text in compared if text is not None]):
                sequences = [ids for text in proofs if (ids := self._loaded.encode(text))]
                changes = _differences(*(self._observe(side, proofs, sequences) for side in (self._subject, path)))
            is_readable = compared and compared[0][1] != "unreadable"
            repair = self._repair(path, Path(folder, "fixed", path.name)) if is_readable else ()
        return Score(str(mutant), changes, *([found[:2] for found in side] for side in (compared, checked)), *repair)

    def _repair(self, path, output):
        report = tokcheck.fix(path, reference=self._subject, output=output, unsafe=True)
        if not report.edits:
            return ()
        is_repaired = not self._new_findings(self._compared, lambda: report)
        seen = self._observe(output, self._texts, self._sequences) if is_repaired else self._healthy
        return is_repaired, tuple(_differences(self._healthy, seen)), tuple(unsettled(report, output, self._subject))

    def _prepare(self, subject):
        self._subject, self._loaded = subject, tokcheck.load(subject)
        tokens = self._loaded.tokens
        markers = [text for text in tokens if text[:1] in "<[" and len(text) > 2 and not text.startswith("<0x")]
        ids = sorted({*range(0, len(tokens), len(tokens) // _MOST_TOKENS + 1), *map(tokens.index, markers[:150])})
        words = [tokens[i].replace("Ġ", " ").replace("▁", " ") for i in ids]
        texts = [*_EVERYDAY, *seeded_texts(40), *texts_around(markers[:24], 40)]
        self._sequences = [*filter(None, map(self._loaded.encode, texts)), *([i] for i in ids)]
        self._texts = [*texts, *words, *(f"a {text} b{text}c" for text in markers[:150])]
        self._healthy = self._observe(subject, self._texts, self._sequences)
        assert self._healthy == self._observe(subject, self._texts, self._sequences), "the runtimes are not repeatable"
        self._compared, self._checked = tokcheck.compare(subject, subject), tokcheck.check(subject)
        assert self._compared.ok, f"{subject} is not healthy"

    def _observe(self, path, texts, sequences):
        return {name: seen for it in self._observers for name, seen in it.observe(path, texts, sequences).items()}

    def _new_findings(self, of_subject, command, *sources):
        try:
            report = command(*sources)
        except tokcheck.TokcheckError as error:
            if "internal error" in str(error):
                raise
            return [("error", "unreadable", None)]
        known = {(finding.fingerprint, finding.severity, finding.message) for finding in of_subject.findings}
        return [
            (finding.severity, finding.rule, _proof_of(finding))
            for finding in report.findings
            if finding.severity != "note" and (finding.fingerprint, finding.severity, finding.message) not in known
        ]


def _proof_of(finding):
    evidence = [found.evidence for found in (finding, *finding.consequences)]
    return next((text for it in evidence if (text := it.get("counterexample", it).get("text")) is not None), None)


def _differences(healthy, mutated):
    return [name for name in {**healthy, **mutated} if healthy.get(name) != mutated.get(name)]
