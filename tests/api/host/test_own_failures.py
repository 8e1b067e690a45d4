"""A failure of tokcheck or of the machine is never the model's finding, and is never remembered."""

import sys

import pytest
from sentencepiece import SentencePieceProcessor

import tokcheck
from tests.api.host.hosts import in_children, needs_posix, run_host
from tests.support import FIXTURES, copy_folder, problems
from tokcheck.readers.sentencepiece_model import new_proto

PASSES = "assert tokcheck.check(F / 'bpe').ok"
# These replace a method in the child, and `fault` is what happens in its place.
WHILE_ENCODING = """
from tokcheck.runtimes.child.libraries import RealTokenizers
RealTokenizers.encode_many = lambda *_: {fault}
"""
WHILE_RENDERING = """
from tokcheck.runtimes.chat.sandbox import Renderer
render = Renderer.render
Renderer.render = lambda self, source, *rest: ("im_start" in source and ({fault})) or render(self, source, *rest)
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
FAILURES = {
    "python exits": ("sys.exit('no licence')", "no licence"),
    "python crashes": ("os.abort()", "cannot start"),
    "no tokenizers": ("sys.modules['tokenizers'] = None", "importing tokenizers fails"),
    "no jinja": ("sys.modules['jinja2'] = None", "jinja2"),
    "another interface": ("import tokenizers; tokenizers.Tokenizer = object", "internal error"),
    "our exception": (WHILE_ENCODING.format(fault="{}['key']"), "internal error"),
    "broken sandbox": ("import jinja2; jinja2.Template.generate = None", "known to be sound"),
    "illegal instruction": (WHILE_ENCODING.format(fault="os.kill(os.getpid(), signal.SIGILL)"), "this processor"),
    "killed while encoding": (WHILE_ENCODING.format(fault=KILL), "child process for tokenizers"),
    "killed while rendering": (WHILE_RENDERING.format(fault=KILL), "child process for template"),
}


@needs_posix
@pytest.mark.parametrize("name", FAILURES)
def test_a_failing_child_is_an_error_and_the_next_call_tries_again(tmp_path, name):
    fault, cause = FAILURES[name]
    host = f"""
        from tokcheck.runtimes.child import worker
        model = tokcheck.load(F / "bpe")
        try:
            print("no error:", tokcheck.check(model).findings)
        except tokcheck.TokcheckError as error:
            print("error:", error)
        os.remove({str(tmp_path / "active")!r})
        for child in worker._idle_workers.values():  # those that are still running have the fault in them
            child.stop()
        assert tokcheck.check(model).ok
    """
    shown = run_host(host, in_children(tmp_path, fault))
    assert shown.startswith("error:") and cause in shown


@needs_posix
@pytest.mark.parametrize("step", [WHILE_ENCODING, WHILE_RENDERING], ids=["encoding", "rendering"])
def test_a_child_that_is_killed_once_is_replaced(tmp_path, step):
    run_host(PASSES, in_children(tmp_path, step.format(fault=f"os.remove(ACTIVE) or {KILL}")))
    assert not (tmp_path / "active").exists()


def test_a_python_that_cannot_be_started_gives_status_2():
    host = """
        from tokcheck.cli import main
        sys.executable = str(F / "no-python")
        print(main(["check", str(F / "bpe")]))
    """
    assert run_host(host) == "2\n"


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("noise", ["print('hello')", "print('x' * 300_000, end='')", "print('hm', file=sys.stderr)"])
def test_what_python_prints_as_it_starts_is_ignored(tmp_path, noise, unbuffered):
    run_host(PASSES, in_children(tmp_path, noise), {"PYTHONUNBUFFERED": unbuffered})


@needs_posix
def test_a_host_may_close_its_standard_streams():
    run_host(f"""
        for stream in (0, 1, 2):
            os.close(stream)
        {PASSES}
        for stream in (0, 1, 2):  # as a daemon does
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        assert tokcheck.check(F / "spm").ok
    """)


def test_a_slow_clock_is_no_runaway(tmp_path):
    run_host(PASSES, in_children(tmp_path, WHILE_RENDERING.format(fault="time.sleep(4.5)")))


def test_a_child_that_never_answers_is_an_error(tmp_path):
    host = """
        from tokcheck.runtimes.child import worker
        worker._LEAST_PATIENCE_SECONDS, worker._PATIENCE_PER_SECOND = 1, 0
        try:
            tokcheck.check(F / "bpe.gguf")
        except tokcheck.TokcheckError as error:
            print(error)
    """
    assert "gave no answer" in run_host(host, in_children(tmp_path, WHILE_RENDERING.format(fault="time.sleep(99)")))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_the_users_own_memory_limit_is_not_blamed_on_a_template(tmp_path):
    folder = copy_folder(FIXTURES / "bpe", tmp_path, {"chat_template.jinja": "{{ ('a' * 350 * 10**6) | length }}"})
    host = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))
        try:
            print(tokcheck.check({str(folder)!r}).findings)
        except tokcheck.TokcheckError as error:
            print(error)
    """
    assert "memory limit is too low" in run_host(host)


def test_a_librarys_refusal_is_still_a_finding(tmp_path):
    unknown_step = {"tokenizer.json": lambda document: document.update(normalizer={"type": "Unheard"})}
    report = tokcheck.check(copy_folder(FIXTURES / "bpe", tmp_path, unknown_step))
    assert ("load-refused", "error") in problems(report)


def test_a_tokenizer_that_crashes_while_loading_does_not_condemn_the_next(tmp_path):
    normalizer = {"type": "Precompiled", "precompiled_charsmap": "/////w=="}
    folder = copy_folder(FIXTURES / "bpe", tmp_path, {"tokenizer.json": lambda old: old.update(normalizer=normalizer)})
    report = tokcheck.compare(folder, FIXTURES / "bpe")
    assert [finding.path for finding in report.findings if finding.rule == "load-refused"] == [str(folder)]


@pytest.mark.parametrize("adds_space", [True, False])
@pytest.mark.parametrize("saved_prefix", [True, False])
def test_a_sentencepiece_folder_that_is_not_legacy(tmp_path, saved_prefix, adds_space):
    """transformers adds a space at the start if `add_prefix_space` says so, and none after a special token."""

    def with_prefix(is_on):
        proto = new_proto()
        proto.ParseFromString((FIXTURES / "spm" / "tokenizer.model").read_bytes())
        proto.normalizer_spec.add_dummy_prefix = is_on
        return proto.SerializeToString()

    changes = {
        "tokenizer.json": None,
        "tokenizer.model": with_prefix(saved_prefix),
        "tokenizer_config.json": lambda config: config.update(legacy=False, add_prefix_space=adds_space),
    }
    folder = copy_folder(FIXTURES / "spm", tmp_path, changes)
    bare = SentencePieceProcessor(model_proto=with_prefix(False))
    expected = [*bare.encode(" the" if adds_space else "the"), bare.eos_id(), *bare.encode("boat")]
    assert tokcheck.load(folder).encode("the</s>boat", add_special=False) == expected
    assert tokcheck.check(folder).ok
