"""Tokens, templates and paths stay text, in every command and format."""

import os
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.report.models import FORMATS, HEALTHY, MARKED_NAME, MARKUP, REFERENCE, marked_up
from tests.support import rewrite_gguf
from tokcheck.report.markdown import prose

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file name")

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
OUR_COMMAND = re.compile(r"::(error|warning|notice) (file=[^:,]*,line=\d+,)?title=tokcheck [a-z0-9 -]+::")
REPORTS = {
    "compare": ["compare", REFERENCE, MARKED_NAME],
    "release": ["compare", REFERENCE, MARKED_NAME, "plain.gguf", "::absent" + MARKUP[1]],
    "as reference": ["compare", MARKED_NAME, HEALTHY],
    "check": ["check", MARKED_NAME],
    "fix": ["fix", "--unsafe", "--from", REFERENCE, MARKED_NAME],
    "set": ["set", MARKED_NAME, "general.name=" + "".join(MARKUP)],
    "guard": ["guard", "--from", "::absent" + "".join(MARKUP), "convert.py"],
}


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    marked_up(tmp_path / MARKED_NAME)
    marked_up(tmp_path / "plain.gguf")


def assert_inert(text, has_commands=False):
    assert text.replace("\n", "").isprintable()
    assert "##[" not in text
    commands = [line for line in text.splitlines() if line.lstrip().startswith("::")]
    assert [line for line in commands if not (has_commands and OUR_COMMAND.match(line))] == []


def elements(page):
    found, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.update([tag, *(name for name, _ in attributes)])
    parser.feed(page)
    return found


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("words", REPORTS.values(), ids=REPORTS)
def test_reports(cli, words, name):
    run = cli(words[0], "-v", "--format", name, *words[1:])
    assert "planted" in run.out + run.err
    assert "internal error" not in run.err
    assert_inert(run.out, has_commands=name == "github")
    assert_inert(run.err)
    if name in ("html", "markdown"):
        page = run.out if name == "html" else MARKDOWN.render(run.out)
        assert not elements(page) & {"script", "img", "a", "src", "href"}
        assert "&lt;img" in page


@pytest.mark.parametrize("name", ["text", "json"])
@pytest.mark.parametrize(
    "words",
    [
        ["show", MARKED_NAME],
        ["show", MARKED_NAME, "--token", MARKUP[0]],
        ["encode", MARKED_NAME, "plain.gguf", "--text", "".join(MARKUP)],
        ["encode", "::a.gguf", "--text", "planted"],
        ["show", MARKED_NAME, "--chat"],
    ],
    ids=["show", "token", "encode", "encode's label", "chat"],
)
def test_other_commands(cli, tmp_path, words, name):
    marked_up(tmp_path / "::a.gguf")
    run = cli(*words, "--format", name)
    assert (run.status, run.err) == (0, "")
    assert_inert(run.out)


def test_a_line_of_a_chat_is_no_command(cli):
    changes = {
        "tokenizer.ggml.tokens": lambda tokens: [*tokens[:-1], "::error::planted"],
        "tokenizer.chat_template": lambda template: "a\n::error::planted" + template,
    }
    out = cli("show", rewrite_gguf(HEALTHY, "chat.gguf", changes), "--chat").out
    assert "planted" in out
    assert_inert(out)


def test_colour_does_not_hide_a_command(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    out = cli(*REPORTS["release"]).out
    assert "\x1b[0m" in out
    assert_inert(re.sub(r"\x1b\[[\d;]+m", "", out))


def test_a_markdown_table_keeps_its_cells(cli):
    page = MARKDOWN.render(cli(*REPORTS["release"], "--format", "markdown").out.partition("### Where it runs")[0])
    rows = [re.findall(r"<td>(.*)</td>", row) for row in page.split("<tr>")[2:]]
    assert sorted(row[2] for row in rows) == ["-", "different", "different"]


@given(st.lists(st.sampled_from([*"`*_~[]()<>!&#\\|$ \na1.:;-", "``", "&amp;", "<b>"]), max_size=14).map("".join))
def test_any_text_is_plain_or_code_in_markdown(text):
    tokens = MARKDOWN.parseInline(f"x {prose(text)} {prose(text)} x")[0].children
    assert {token.type for token in tokens} <= {"text", "code_inline"}
    assert not any(set(token.content) & set("`<[*$&\\") for token in tokens if token.type == "text")
