import base64
import codecs
import json

import pytest
from sentencepiece import sentencepiece_model_pb2

import tokcheck
from tests.compare.planting import USER_DEFINED, column, healthy, id_of
from tests.compare.rules.files.damage import assert_mends, finding, found
from tests.support import problems
from tokcheck.knowledge.converter_hashes import HASH_DIGITS, PRE_BY_HASH
from tokcheck.model.spelling import from_byte_level

JSON, SETTINGS, CONFIG, MODEL = "tokenizer.json", "tokenizer_config.json", "config.json", "tokenizer.model"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
TRUNCATION = {"direction": "Right", "max_length": 8, "strategy": "LongestFirst", "stride": 0}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
TEMPLATE = json.loads((healthy("bpe") / SETTINGS).read_text())["chat_template"]


def setting(**values):
    return lambda document: document.update(values)


def pieces(edit):
    proto = sentencepiece_model_pb2.ModelProto.FromString(healthy("spm", "model").read_bytes())
    edit(proto.pieces)
    return proto.SerializeToString()


def swap_pieces(table):
    table[300].piece, table[301].piece = table[301].piece, table[300].piece


def adding(token_id, text, special=True):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return lambda document: document["added_tokens"].append(
        {"id": token_id, "content": text, "special": special, **flags}
    )


def listing(token_id, text, **flags):
    return lambda settings: settings["added_tokens_decoder"].update({str(token_id): {"content": text, **flags}})


def stale_bos(document):
    document["post_processor"]["special_tokens"]["<s>"]["ids"] = [128000]


def normalized_eos(document):
    document["added_tokens"][2]["normalized"] = True


def marked(file):
    return {file: codecs.BOM_UTF8 + (healthy("bpe") / file).read_bytes()}


ROOMY = {CONFIG: setting(vocab_size=800)}
# The rule, its severity, the fixture and its edits.
FAULTS = {
    "stale tokenizer.model": ("tokenizer-files-disagree", "error", "spm", {MODEL: pieces(swap_pieces)}),
    "piece renamed in the decoder alone": (
        "added-tokens-disagree",
        "warning",
        "spm",
        {JSON: None, SETTINGS: listing(703, "<|x|>")},
    ),
    "decoder has another id": ("added-tokens-disagree", "error", "bpe", {SETTINGS: listing(638, "<think>")}),
    "decoder has other flags": (
        "added-tokens-disagree",
        "warning",
        "bpe",
        {SETTINGS: listing(639, "<think>", rstrip=True)},
    ),
    "id after a gap": ("added-id-ignored", "error", "bpe", {JSON: adding(650, "<|x|>"), **ROOMY}),
    "stale post-processor": ("post-processor-stale", "error", "spm", {JSON: stale_bos}),
    "normalized EOS": ("special-token-normalized", "error", "spm", {JSON: normalized_eos}),
    "saved truncation": ("truncation-saved", "error", "bpe", {JSON: setting(truncation=TRUNCATION)}),
    "pad from another model": ("special-token-undefined", "warning", "bpe", {SETTINGS: setting(pad_token="[PAD]")}),
    "stale token map": (
        "special-tokens-disagree",
        "warning",
        "bpe",
        {"special_tokens_map.json": '{"eos_token": "<|endoftext|>"}'},
    ),
    "config id past the table": ("id-out-of-range", "warning", "bpe", {CONFIG: setting(bos_token_id=9999)}),
    "pad id past the embedding": ("id-out-of-range", "error", "bpe", {CONFIG: setting(pad_token_id=9999)}),
    "Metaspace over bytes": ("byte-level-step-missing", "error", "bpe", {JSON: setting(pre_tokenizer=METASPACE)}),
    "class drops the split": (
        "class-replaces-pipeline",
        "warning",
        "bpe",
        {SETTINGS: setting(tokenizer_class="GPT2Tokenizer")},
    ),
    "legacy off over Prepend": ("class-replaces-pipeline", "warning", "spm", {SETTINGS: setting(legacy=False)}),
    "version 5 class": (
        "needs-transformers-5",
        "warning",
        "bpe",
        {SETTINGS: setting(tokenizer_class="TokenizersBackend")},
    ),
    "version 5 list": ("needs-transformers-5", "warning", "bpe", {SETTINGS: setting(extra_special_tokens=["<|pad|>"])}),
    "flag without post-processor": (
        "flag-needs-transformers-4",
        "warning",
        "spm",
        {SETTINGS: setting(add_bos_token=False)},
    ),
    "marked tokenizer": ("file-encoding", "error", "bpe", marked(JSON)),
    "marked settings": ("file-encoding", "error", "bpe", marked(SETTINGS)),
    "LFS pointer": ("unreadable-file", "warning", "spm", {MODEL: LFS}),
    "two templates": ("template-copies-disagree", "warning", "bpe", {"chat_template.jinja": "{# new #}" + TEMPLATE}),
    "template for processors": (
        "template-hidden",
        "warning",
        "bpe",
        {SETTINGS: lambda d: d.pop("chat_template"), "chat_template.json": json.dumps({"chat_template": TEMPLATE})},
    ),
    "no tokenizer.model": ("converter-flattens-scores", "warning", "spm", {MODEL: None}),
    "Gemma without tokenizer.model": (
        "converter-stops",
        "warning",
        "spm",
        {MODEL: None, CONFIG: setting(architectures=["Gemma2ForCausalLM"], model_type="gemma2")},
    ),
    "second stop": (
        "converter-drops-stops",
        "warning",
        "bpe",
        {"generation_config.json": setting(eos_token_id=[636, 638])},
    ),
    "token in tokenizer.json alone": (
        "converter-drops-tokens",
        "warning",
        "spm",
        {JSON: adding(704, "<|x|>"), CONFIG: setting(vocab_size=705, model_type="mistral")},
    ),
}
HARMLESS = {
    "an encoder's truncation": ("wordpiece", {JSON: setting(truncation=TRUNCATION)}),
    "an embedder's truncation": ("bpe", {JSON: setting(truncation=TRUNCATION), "modules.json": "[]"}),
    "NaN in a config": ("bpe", {CONFIG: setting(limit=float("inf"))}),
    "one template twice": ("bpe", {"chat_template.jinja": TEMPLATE + "\n"}),
    # Under Llama's name the token would stop the converter.
    "an image token without a row": (
        "bpe",
        {JSON: adding(640, "<image_soft_token>"), CONFIG: setting(architectures=["Other"])},
    ),
    "a second stop known by name": ("bpe", {"generation_config.json": setting(eos_token_id=[636, 634])}),
}
MENDABLE = ["stale post-processor", "normalized EOS", "saved truncation", "class drops the split", "version 5 class"]
MENDABLE += ["version 5 list", "marked tokenizer", "two templates"]


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_one_finding(plant, name):
    rule, severity, base, edits = FAULTS[name]
    assert found(plant.folder(base, edits), "pre-for-conversion") == [(rule, severity)]


@pytest.mark.parametrize("name", MENDABLE)
def test_the_edits_remove_it(plant, name):
    rule, _, base, edits = FAULTS[name]
    assert_mends(plant.folder(base, edits), rule)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_look_alike_passes(plant, name):
    assert found(plant.folder(*HARMLESS[name])) == []


def test_an_unknown_hash_comes_with_the_name_that_fits():
    assert finding(healthy("bpe"), "converter-stops").evidence["fits"] == "llama-bpe"


def test_two_tokens_at_one_id(plant):
    path = plant.json("bpe", lambda document: document["model"]["vocab"].update({"ĠZanzibar": 5}))
    assert finding(path, "id-repeated").severity == "error"


def test_a_marker_that_only_tokenizer_model_matches(plant):
    def append(table):
        table.add(piece="<|im_start|>", type=USER_DEFINED)

    edits = {MODEL: pieces(append), JSON: lambda document: document["model"]["vocab"].update({"<|im_start|>": 704})}
    assert found(plant.folder("spm", edits | ROOMY)) == [("special-token-unregistered", "warning")]


def test_the_fairseq_offset_is_by_design(plant):
    def shift(document):
        document["model"]["vocab"].insert(3, ["<extra>", 0.0])

    assert "tokenizer-files-disagree" not in dict(found(plant.json("unigram", shift, "folder")))


def test_a_pattern_that_never_matches_is_left_as_trained(plant):
    def literal(document):
        step = document["pre_tokenizer"]["pretokenizers"][0]
        step["pattern"] = {"String": step["pattern"]["Regex"]}

    report = tokcheck.check(plant.json("bpe", literal, "folder"))
    assert report.ok and not any(each.fix for each in report.findings)


def test_a_tool_marker_may_be_user_defined_though_special(plant):
    source = plant.folder("bpe", {JSON: adding(640, "<|tool_call>"), **ROOMY})
    converted = plant.spliced("bpe", 640, None, ("<|tool_call>", USER_DEFINED))
    assert problems(tokcheck.compare(source, converted)) == []


def test_added_tokens_after_filler(plant):
    start = id_of("bpe", "<|begin_of_text|>")
    shifted = plant.spliced("bpe", start, start, ("[PAD1]", 5), ("[PAD2]", 5))
    assert ("ids-shifted", "error") in problems(tokcheck.compare(healthy("bpe"), shifted))


def tekken(digits):
    """The BPE fixture as a tekken.json that splits runs of digits as given."""
    document = json.loads(healthy("bpe", "json").read_text())
    pattern = document["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"].replace(r"\p{N}{1,3}", digits)
    texts = column("bpe", "tokens")[: id_of("bpe", "<|begin_of_text|>")]
    ranks = [{"rank": i, "token_bytes": base64.b64encode(from_byte_level(t)).decode()} for i, t in enumerate(texts)]
    config = {"pattern": pattern, "default_vocab_size": len(ranks), "default_num_special_tokens": 0, "version": "v3"}
    return {"tekken.json": json.dumps({"config": config, "vocab": ranks, "special_tokens": []})}


def test_a_pattern_unlike_tekkens(plant):
    assert found(plant.folder("bpe", tekken(r"\p{N}"))) == [("split-unusual", "warning")]
    assert found(plant.folder("bpe", tekken(r"\p{N}{1,3}"))) == []


def test_another_family_is_not_held_to_mistrals_pattern(plant):
    folder = plant.folder("bpe", {CONFIG: setting(model_type="mistral", transformers_version="4.50.0")})
    assert found(folder, "model-inputs-wrong") == []


def test_a_template_in_its_own_file_is_a_note(plant):
    edits = {SETTINGS: lambda settings: settings.pop("chat_template"), "chat_template.jinja": TEMPLATE}
    assert finding(plant.folder("bpe", edits), "template-hidden").severity == "note"


def test_the_converters_name_is_held_to_the_one_that_fits(monkeypatch):
    digest = finding(healthy("bpe"), "converter-stops").evidence["hash"][:HASH_DIGITS]
    monkeypatch.setitem(PRE_BY_HASH, digest, "smaug-bpe")
    assert found(healthy("bpe")) == [("converter-picks-wrong-pre", "warning")]
    monkeypatch.setitem(PRE_BY_HASH, digest, "llama-bpe")
    assert problems(tokcheck.check(healthy("bpe"))) == []
