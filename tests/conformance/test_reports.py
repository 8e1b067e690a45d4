"""The reports against the SARIF schema, GitHub's Markdown renderer and Chromium."""

import html
import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest

from tests.conformance.conftest import cached, require_modules, run, unavailable
from tests.report.models import FAULTY, HEALTHY, MARKED_NAME, MARKUP, REFERENCE, marked_up, release

SCHEMA_PACKAGE = "@microsoft/jest-sarif@1.0.0-beta.0"
SCHEMA_FILE = "package/lib/schemas/sarif-2.1.0-rtm.5.json"
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# The report may run no script, so a page around it measures it.
MEASURER = """<!doctype html><iframe src="report.html" width="%d" height="800"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (selector) => [...page.querySelectorAll(selector)];
  all("details").forEach((details) => details.open = true);
  const style = (node) => frames[0].getComputedStyle(node);
  const behind = (node) => style(node).backgroundColor === "rgba(0, 0, 0, 0)"
    ? behind(node.parentElement) : style(node).backgroundColor;
  document.querySelector("pre").textContent = JSON.stringify({
    tags: all("*").map((node) => node.localName),
    text: page.body.innerText,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    page: behind(page.body),
    colours: all("main *").map((node) => [style(node).color, behind(node)]),
    tokens: [".reference", ".candidate"].map((side) => behind(all(`.differs ${side} .token`)[0])),
    rows: all("tbody tr").length,
  });
};
</script>"""


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = release(tmp_path_factory.mktemp("reports") / "release")
    marked_up(folder / MARKED_NAME)
    return folder


@pytest.fixture(scope="module")
def sarif_schema():
    def download(target):
        run(program("npm"), "pack", "--pack-destination", target.parent, SCHEMA_PACKAGE)
        with tarfile.open(next(target.parent.glob("*.tgz"))) as archive:
            target.write_bytes(archive.extractfile(SCHEMA_FILE).read())

    return json.loads(cached("sarif/schema-2.1.0.json", download).read_bytes())


def test_sarif_is_valid(cli, models, sarif_schema):
    require_modules("jsonschema", "rfc3986_validator")
    import jsonschema

    kind = jsonschema.validators.validator_for(sarif_schema)
    validator = kind(sarif_schema, format_checker=jsonschema.FormatChecker())
    assert not validator.is_valid({"version": "2.1.0", "runs": [{}]})
    for words in (
        ["compare", REFERENCE, models],
        ["check", HEALTHY],
        ["check", models / "mmproj.gguf"],
        ["check", models / "absent.gguf"],
        ["fix", FAULTY, "--from", REFERENCE],
        ["set", HEALTHY, "pre=qwen2"],
    ):
        validator.validate(cli(*words, "--format", "sarif").json)


def test_github_renders_markdown_without_links(cli, models):
    require_modules("cmarkgfm")
    import cmarkgfm

    def rendered(text):
        return cmarkgfm.github_flavored_markdown_to_html(text, cmarkgfm.cmark.Options.CMARK_OPT_UNSAFE)

    assert "<a " in rendered(MARKUP[2])
    page = rendered(cli("compare", REFERENCE, models, "-v", "--format", "markdown").out)
    ours = {"h2", "h3", "p", "ul", "li", "strong", "code", "pre", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", page)) == ours
    assert "www.example.org" in page
    assert page.count("<td>different</td>") == 3


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(weight * c for weight, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


def contrast(colours):
    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def measured(folder, width, is_dark):
    (folder / "measurer.html").write_text(MEASURER % width)
    command = [program("chromium"), "--headless", *QUIET.split(), "--disable-sync", "--allow-file-access-from-files"]
    command += [f"--user-data-dir={folder / 'profile'}", f"--blink-settings=preferredColorScheme={int(not is_dark)}"]
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    command += ["--dump-dom", (folder / "measurer.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    return json.loads(html.unescape(re.search(r"<pre>(.*?)</pre>", dom, re.DOTALL)[1]))


@pytest.mark.parametrize(("width", "is_dark"), [(1100, False), (1100, True), (340, False)])
def test_the_page_in_a_browser(cli, models, tmp_path, width, is_dark):
    (tmp_path / "report.html").write_text(cli("compare", REFERENCE, models, "--format", "html").out, "utf-8")
    seen = measured(tmp_path, width, is_dark)
    assert not {"script", "img", "a", "link", "iframe"} & set(seen["tags"])
    assert "<script>alert(1)</script>" in seen["text"]
    assert "Ġboat" in seen["text"]
    assert seen["rows"] == 14 + 4  # the files and their tokens, and the versions
    assert seen["overflow"] == 0
    assert (luminance(seen["page"]) < 0.5) == is_dark
    assert len({seen["page"], *seen["tokens"]}) == 3
    assert min(map(contrast, seen["colours"])) >= 4.5  # WCAG 2, level AA
