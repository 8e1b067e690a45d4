"""Every command in the docs, with the real libraries and servers."""

import json
import re
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.conformance.documents import PAGES, blocks_of, run_block
from tests.conformance.real_llama_server import llama_server
from tests.conformance.test_ports import packages
from tests.conformance.tiny_models import tiny_gguf, tiny_model
from tests.runtimes.servers.stand_ins import Vllm
from tests.support import FIXTURES, ROOT, copy_folder, writer_script

# These set tokcheck up or run its tests, and would run this test again. test_install.py installs it both ways, and
# test_pipeline_tools.py runs pre-commit.
SETUP = re.compile(r"(?m)^(make|pytest|pip install|git clone|pre-commit) .*\n")
WRITER = "import tokcheck" + writer_script('"model.gguf"')

MY_TOKENIZER = """
import { readFileSync } from "node:fs";
import { Tokenizer } from "@huggingface/tokenizers";
const read = (name) => JSON.parse(readFileSync(`model-dir/${name}.json`, "utf8"));
const tokenizer = new Tokenizer(read("tokenizer"), read("tokenizer_config"));
export const encode = (text, add_special_tokens) => tokenizer.encode(text, { add_special_tokens }).ids;
"""


@pytest.fixture
def workplace(tmp_path, smollm2, smollm2_q4, llama_source):
    """The files that the docs name. Where a page says only `model`, it is a tiny one."""
    folder = tiny_model("llama", initializer_range=0.2)
    copy_folder(folder, tmp_path / "model-dir")
    for name in ("model.gguf", "target.gguf", "draft.gguf"):
        shutil.copyfile(tiny_gguf(folder), tmp_path / name)
    (tmp_path / "quants").mkdir()
    shutil.copyfile(tiny_gguf(folder), tmp_path / "quants/model.gguf")
    links = {smollm2.name: smollm2, "model-Q4_K_M.gguf": smollm2_q4, "llama.cpp": llama_source, "tokcheck": ROOT}
    for name, target in (links | {"fixtures": FIXTURES}).items():
        (tmp_path / name).symlink_to(target)
    shutil.copy(FIXTURES / "chats.jsonl", tmp_path / "train.jsonl")
    (tmp_path / "request.json").write_text(json.dumps([{"role": "user", "content": "Hello"}]))
    (tmp_path / "Modelfile").write_text(
        "FROM ./model.gguf\nTEMPLATE [INST] {{ .Prompt }} [/INST] {{ .Response }}</s>\n"
    )
    write_port(tmp_path)
    return tmp_path


def write_port(folder):
    """The porting guide's own program, around a real tokenizer."""
    (folder / "tok.mjs").write_text(re.search(r"(?s)```js\n(.*?)```", (ROOT / "docs/guides/porting.md").read_text())[1])
    (folder / "my-tokenizer.mjs").write_text(MY_TOKENIZER)
    (folder / "node_modules").symlink_to(packages() / "node_modules")


def started_servers(text, workplace, programs, request, stack):
    """The address of a server for each one that the text names."""
    addresses = {}
    if ":8080" in text:
        addresses[8080] = stack.enter_context(llama_server(programs, "-m", workplace / "model.gguf", "--jinja"))
    if ":8000" in text:
        stand_in = Vllm(FIXTURES / "spm").start()
        stack.callback(stand_in.stop)
        addresses[8000] = stand_in.url
    if ":11434" in text:
        addresses[11434] = request.getfixturevalue("ollama").url
    return addresses


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)])
def test_page(page, workplace, old_llama_bin, request):
    blocks = [(language, SETUP.sub("", text)) for language, text in blocks_of(page)]
    everything, programs, variables = "".join(text for _, text in blocks), [old_llama_bin], {}
    if "ollama" in everything or ":11434" in everything:
        ollama = request.getfixturevalue("ollama")
        ollama.create("my-model", workplace / "Modelfile")
        programs.append(ollama.binary.parent)
        variables = {name: value for name, value in ollama.environment.items() if name.startswith("OLLAMA")}
    with ExitStack() as stack:
        addresses = started_servers(everything, workplace, old_llama_bin, request, stack)
        for language, text in blocks:
            text = re.sub(r"http://localhost:(\d+)", lambda found: addresses[int(found[1])], text)
            if language == "python":
                text = (WRITER if "writer" in text else "import tokcheck\n") + text
            done = run_block(language, text, workplace, programs, **variables)
            assert done.returncode == 0, done.stdout[-3000:]


def test_every_make_target_exists():
    targets = {name for page in PAGES for name in re.findall(r"(?m)(?:^|`)make ([a-z-]+)", (ROOT / page).read_text())}
    assert {"demo", "test"} <= targets
    subprocess.run(["make", "-n", *targets], cwd=ROOT, stdout=subprocess.DEVNULL, check=True)


def test_the_readme_shows_a_real_finding(workplace):
    command, shown = re.search(
        r"(?s)```console\n\$ (.*?)\n\.\.\.\n(.*?)\.\.\.\n```", (ROOT / "README.md").read_text()
    ).groups()
    assert shown in run_block("sh", command, workplace).stdout
