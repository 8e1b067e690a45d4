"""The tables of tokenizer classes, and what we predict from them, against the real transformers 4 and 5."""

import json
import subprocess
import sys

import pytest

import tokcheck
from tests.conformance.conftest import require_modules
from tests.support import FIXTURES, ROOT, copy_folder
from tokcheck.api.inputs import open_model
from tokcheck.compare.rules.transformers.class_effects import EVERYDAY_TEXTS
from tokcheck.knowledge.transformers_classes import release
from tokcheck.runtimes.transformers.class_rebuild import Refused, Unknown, as_model, pipeline_under, rebuilt
from tokcheck.runtimes.transformers.classes import class_under

TEXTS = [*EVERYDAY_TEXTS, "a</s>b <s> c<|im_end|>d [SEP]", "a <extra_id_0> b", "ﬁne  ½\t``quoted'' \x07☃ "]
BASES = {"BPE": ("bpe", "spm"), "Unigram": ("unigram",), "WordPiece": ("wordpiece",)}
# These classes look up tokens that the fixture lacks, and then raise or wrap a text in the wrong ids. That is not
# modelled, so only the ids of a bare text are compared.
LACKING_TOKENS = {
    *(f"{name}Tokenizer-unigram" for name in ("Albert", "MBart")),
    *(f"{name}Tokenizer-spm" for name in ("Herbert", "Nllb", "Nougat")),
}
ABSENT = object()
CHANGES = [
    *(("tokenizer_class", f"{name}Tokenizer") for name in ("GPT2", "Llama", "Bert", "T5", "Gemma", "Misspelt")),
    *(("tokenizer_class", value) for value in ("PreTrainedTokenizerFast", ABSENT)),
    *(
        (key, value)
        for key in ("do_lower_case", "legacy", "add_prefix_space", "strip_accents", "tokenize_chinese_chars")
        for value in (True, False, ABSENT)
    ),
    ("split_special_tokens", True),
    *(("extra_ids", value) for value in (1, ABSENT)),
    *(("model_type", value) for value in ("qwen2", "mistral")),
]


@pytest.fixture
def pythons(transformers4_python):
    require_modules("transformers")
    return {4: transformers4_python, 5: sys.executable}


def really(python, folders, texts=TEXTS):
    asked = json.dumps({"folders": list(map(str, folders)), "texts": texts})
    script = (ROOT / "tests" / "conformance" / "auto_tokenizer.py").read_text()
    done = subprocess.run([python, "-c", script], input=asked, capture_output=True, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def changed(base, target, **settings):
    def edit(document, keys):
        document.update({key: settings[key] for key in keys})
        for key in (key for key in keys if settings[key] is ABSENT):
            del document[key]

    edits = {
        "config.json": lambda document: edit(document, settings.keys() & {"model_type"}),
        "tokenizer_config.json": lambda document: edit(document, settings.keys() - {"model_type"}),
    }
    return copy_folder(FIXTURES / base, target, edits)


def predicted(folder, major):
    artifact = open_model(folder).artifact
    document = pipeline_under(artifact, major)
    if isinstance(document, Unknown):
        return document
    if isinstance(document, Refused) or (model := as_model(artifact, document)).encode_error:
        return None
    ids = model.encode_many(TEXTS)
    return None if None in ids else (class_under(artifact, major).name, ids, model.encode(TEXTS[0], add_special=True))


@pytest.mark.parametrize("major", [4, 5])
def test_the_table_is_what_the_script_writes(major, pythons):
    script = ROOT / "scripts" / "generate_transformers_classes.py"
    done = subprocess.run([pythons[major], script, "--print"], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == vars(release(major))


def test_every_class_of_version_5_encodes_as_we_predict(pythons, tmp_path):
    table, folders = release(5), []
    for found in map(table.tokenizer, table.classes):
        if found.kind == "rebuilds" and not found.takes_boxes:
            kind = table.parts[next(filter(None, found.pipelines.values()))[3]]["type"]
            for base in BASES[kind]:
                folders.append(changed(base, tmp_path / f"{found.name}-{base}", tokenizer_class=found.name))
    wrong = {}
    for folder, real in zip(folders, really(pythons[5], folders), strict=True):
        expected = real and (real["class"], real["ids"], real["wrapped"])
        ours = predicted(folder, 5)
        if folder.name in LACKING_TOKENS:
            ours, expected = expected and ours[:2], expected and expected[:2]
        if ours != expected:
            wrong[folder.name] = ours, expected
    assert not wrong


def test_corpus_folders_encode_as_we_predict(corpus, pythons):
    folders = [file.parent for file in sorted(corpus.glob("*/*/tokenizer.json")) if file.stat().st_size < 5e6]
    checked = 0
    for folder, real in zip(folders, really(pythons[5], folders), strict=True):
        model = open_model(folder)
        if real and not isinstance(pipeline_under(model.artifact, 5), Unknown):
            assert class_under(model.artifact, 5).name == real["class"], folder.name
            plain = (rebuilt(model.artifact) or model).encode_many(EVERYDAY_TEXTS)
            assert plain == real["ids"][: len(EVERYDAY_TEXTS)], folder.name
            checked += 1
    assert checked


def test_compare_names_each_key_that_changes_the_real_ids(pythons, tmp_path):
    bases = [base for group in BASES.values() for base in group]
    mutants = [
        (base, key, value, changed(base, tmp_path / f"{base}-{i}", **{key: value}))
        for base in bases
        for i, (key, value) in enumerate(CHANGES)
    ]
    folders = [*(FIXTURES / base for base in bases), *(folder for *_, folder in mutants)]
    rules = ["class-setting-mismatch", "legacy-mismatch"]
    findings = {
        folder: tokcheck.compare(FIXTURES / base, folder, select=rules).findings for base, *_, folder in mutants
    }
    proofs = {it.evidence.get("text") for found in findings.values() for it in found} - {None}
    answers = zip(*(really(python, folders, [*TEXTS, *proofs]) for python in pythons.values()), strict=True)
    real = {
        folder: [it and (it["ids"], it["wrapped"], it["decoded"]) for it in both]
        for folder, both in zip(folders, answers, strict=True)
    }
    wrong = []
    for base, key, value, folder in mutants:
        found = [it for it in findings[folder] if it.severity != "note" and key in it.message]
        if bool(found) != (real[folder] != real[FIXTURES / base]):
            wrong.append((base, key, value, [it.message for it in found]))
    assert not wrong


@pytest.mark.parametrize("base", ["bpe", "spm", "unigram", "wordpiece"])
def test_a_folder_saved_again_by_version_5_gets_no_error_from_its_class(base, tmp_path):
    require_modules("transformers")
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(FIXTURES / base).save_pretrained(tmp_path)
    (tmp_path / "config.json").write_bytes((FIXTURES / base / "config.json").read_bytes())
    rules = ["class-setting-mismatch", "legacy-mismatch", "tokenizer-class-unknown", "tokenizer-class-unusable"]
    findings = tokcheck.compare(FIXTURES / base, tmp_path, select=rules).findings
    assert [it.severity for it in findings if it.severity != "note" and it.rule in rules] in ([], ["warning"])
