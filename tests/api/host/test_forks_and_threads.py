"""The host may fork and use threads, and its garbage collector stays as it was."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tokcheck
from tests.api.host.hosts import needs_posix, run_host
from tests.support import FIXTURES

# Another thread is held at the first call of a function, and the main thread forks meanwhile.
FORK_WHILE_HELD = """
    import gc, threading
    is_held = threading.Event()

    def hold(frame, event, _):
        if frame.f_code.co_name == {function!r} and frame.f_globals["__name__"].startswith("tokcheck"):
            sys.setprofile(None)
            is_held.set()
            time.sleep(0.3)

    def rules():
        return [finding.rule for finding in tokcheck.compare(F / "bpe", F / "bpe-faulty.gguf").findings]

    found = []
    thread = threading.Thread(target=lambda: sys.setprofile(hold) or found.extend(rules()))
    thread.start()
    assert is_held.wait(60)
    if (forked := os.fork()) == 0:
        signal.alarm(60)
        print(gc.isenabled(), rules())
        sys.exit()
    os.waitpid(forked, 0)
    thread.join()
    print(True, found)
    print(True, rules())
"""


@needs_posix
@pytest.mark.parametrize(
    "function",
    ["register", "encode_error", "_child_environment", "_receive"],
    ids=["importing", "in a cached property", "starting a child", "waiting for a child"],
)
def test_a_fork_while_another_thread_is_inside(function):
    expected = [finding.rule for finding in tokcheck.compare(FIXTURES / "bpe", FIXTURES / "bpe-faulty.gguf").findings]
    assert run_host(FORK_WHILE_HELD.format(function=function)) == f"True {expected}\n" * 3


def test_each_thread_gets_the_ids_of_its_own_text():
    model, texts = tokcheck.load(FIXTURES / "bpe"), [f"boat {number}" for number in range(200)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(model.encode, texts)) == list(map(tokcheck.load(FIXTURES / "bpe.gguf").encode, texts))


def test_the_garbage_collector_stays_on():
    states = set()
    sys.setprofile(lambda *_: states.add(gc.isenabled()))
    try:
        tokcheck.load(FIXTURES / "bpe.gguf")
    finally:
        sys.setprofile(None)
    assert states == {True}
