"""`print(report)`, a notebook's view of it, and the lines that keep a healthy report short."""

import html
import re
import warnings

import pytest

import tokcheck
from tests.support import FIXTURES, copy_folder
from tokcheck.cli import main

FAULTY = FIXTURES / "bpe", FIXTURES / "bpe-faulty.gguf"


def test_print_gives_what_the_command_prints(capsys):
    main(["compare", *map(str, FAULTY)])
    command = capsys.readouterr().out
    print(tokcheck.compare(*FAULTY))
    assert capsys.readouterr().out == command


def test_a_notebook_gets_the_html_report_in_a_frame():
    frame = re.fullmatch(r'<iframe sandbox [^<>]*srcdoc="([^"<>]*)"></iframe>', tokcheck.compare(*FAULTY)._repr_html_())
    assert "<code>tokens-swapped</code>" in html.unescape(frame[1])


def test_a_runtimes_limit_is_one_line_and_no_warning(tmp_path, capsys):
    composing = {"tokenizer.json": lambda document: document.update(normalizer={"type": "NFC"})}
    pair = [str(copy_folder(FIXTURES / "bpe", tmp_path / "bpe", composing)), str(FIXTURES / "bpe.gguf")]
    assert main(["compare", *pair, "--fail-on", "warning"]) == 0
    _, verdict, unshown, _ = capsys.readouterr().out.splitlines()
    assert "the same, but for limits of the runtime" in verdict
    assert re.match(r"-v also shows \d limits? of the runtime, .*skipped rules", unshown)
    main(["compare", *pair, "-v"])
    assert "note[normalizer-mismatch]" in capsys.readouterr().out
    assert tokcheck.compare(*pair).pairs[0].verdict == "different"


def test_show_prints_the_network_and_the_template(capsys):
    main(["show", str(FIXTURES / "bpe.gguf")])
    assert re.search(
        r"architecture +llama, 2 layers.*\ncontext +512 tokens\nrope +theta 10,000\n", capsys.readouterr().out
    )
    main(["show", str(FIXTURES / "bpe.gguf"), "--template"])
    assert capsys.readouterr().out == tokcheck.load(FIXTURES / "bpe").chat_templates["default"]
    assert main(["show", str(FIXTURES / "wordpiece"), "--template"]) == 2


def test_a_failed_report_stays_true_and_warns_whoever_tests_it():
    failed = tokcheck.compare(*FAULTY)
    with pytest.warns(UserWarning, match=r"test `\.ok`") as caught:
        assert failed
    assert caught[0].filename == __file__
    passed = tokcheck.check(FIXTURES / "bpe")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert passed
