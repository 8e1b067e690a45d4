"""After an interrupt at any moment, the next call is right."""

import random
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

import pytest

import tokcheck
from tests.api.host.hosts import needs_posix, run_host
from tests.support import FIXTURES

# Python prints an interrupt that arrives in a finalizer, and goes on.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
LINES = [line for line in (FIXTURES / "text.txt").read_text("utf-8").splitlines() if line][:20]


@pytest.fixture(autouse=True)
def no_lock_is_left_held():
    """The locks are reentrant, so only another thread would notice."""
    yield
    reports = []
    thread = threading.Thread(target=lambda: reports.append(tokcheck.compare(*load_pair())), daemon=True)
    thread.start()
    thread.join(60)
    assert reports


def interrupt_at(moment, work):
    """Interrupts `work` at that call or return of a function, Python's or C's. Returns how many of those there were."""
    seen = 0

    def count(_frame, event, function):
        nonlocal seen
        # Python handles no signal between the end of a `with` block and a lock's `__exit__`.
        if event == "c_call" and function.__name__ == "__exit__":
            return
        seen += 1
        if seen == moment:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        try:
            sys.setprofile(count)
            work()
        finally:
            sys.setprofile(None)
    return seen


@pytest.mark.parametrize(("name", "rounds"), [("bpe", 60), ("unigram/spiece.model", 20)])
def test_encoding_in_a_child(name, rounds):
    chance, model = random.Random(1), tokcheck.load(FIXTURES / name)
    expected = {line: model.encode(line) for line in LINES}
    moments = interrupt_at(None, partial(model.encode, LINES[0]))
    for moment in chance.sample(range(1, moments), rounds):
        abandoned, line = chance.sample(LINES, 2)
        interrupt_at(moment, partial(model.encode, abandoned))
        assert model.encode(line) == expected[line], moment


@pytest.mark.parametrize("name", ["bpe", "spm", "unigram", "wordpiece"])
def test_the_first_encoding_with_a_gguf(name):
    """That is when its tables and caches are built."""
    chance, load = random.Random(2), partial(tokcheck.load, FIXTURES / f"{name}.gguf")
    expected = load().encode(LINES[0])
    moments = interrupt_at(None, partial(load().encode, LINES[0]))
    for moment in chance.sample(range(1, moments), 50):
        model = load()
        interrupt_at(moment, partial(model.encode, LINES[0]))
        assert model.encode(LINES[0]) == expected, moment


def load_pair():
    return tokcheck.load(FIXTURES / "bpe"), tokcheck.load(FIXTURES / "bpe-faulty.gguf")


def test_comparing():
    chance, expected = random.Random(3), tokcheck.compare(*load_pair()).to_dict()
    moments = interrupt_at(None, partial(tokcheck.compare, *load_pair()))
    for _ in range(25):
        compare = partial(tokcheck.compare, *load_pair())
        # Earlier moments are likelier, since each attempt leaves less for the next to do.
        chosen = sorted(int(moments ** chance.uniform(0.4, 1)) for _ in range(4))
        for moment in chosen:
            interrupt_at(moment, compare)
        assert compare().to_dict() == expected, chosen


def test_importing_the_rules():
    host = """
        def interrupt(frame, event, _):
            if event == "return" and frame.f_code.co_name == "register" and "tokcheck" in frame.f_globals["__name__"]:
                raise KeyboardInterrupt
        pair = F / "bpe", F / "bpe-faulty.gguf"
        try:
            sys.setprofile(interrupt)
            tokcheck.compare(*pair)
        except KeyboardInterrupt:
            from tokcheck.compare.catalog import all_rules
            names = [rule.name for rule in all_rules()]
            print(len(names) - len(set(names)))
    """
    assert run_host(host) == "0\n"


@needs_posix
def test_real_signals():
    chance, (model, faulty) = random.Random(4), load_pair()
    ids, report = {line: model.encode(line) for line in LINES}, tokcheck.compare(model, faulty).to_dict()
    calls = [partial(model.encode, " ".join(LINES) * 200), partial(tokcheck.compare, model, faulty)]
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for call in calls * 15:
            with suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(0.0001, 0.03))
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    call()
            line = chance.choice(LINES)
            assert model.encode(line) == ids[line]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert tokcheck.compare(model, faulty).to_dict() == report
