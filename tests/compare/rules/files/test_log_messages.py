import json
import re

import pytest

import tokcheck
from tests.sources.test_load_log import BPE, CURRENT, log
from tests.support import problems
from tokcheck.api.inputs import open_model
from tokcheck.api.showing import overview

FAILED = "llama_model_load: error loading model: {}\nllama_model_load_from_file_impl: failed to load model\n"
GEMMA_KEYS = {
    "general.architecture": "str = gemma",
    "gemma.block_count": "u32 = 28",
    "gemma.embedding_length": "u32 = 3072",
    "gemma.feed_forward_length": "u32 = 24576",
    "gemma.attention.head_count": "u32 = 16",
    "tokenizer.ggml.model": "str = llama",
    "tokenizer.ggml.pre": "str = default",
    "tokenizer.ggml.tokens": 'arr[str,256000] = ["<pad>", "<eos>", "<bos>", "<unk>", ...',
    "tokenizer.ggml.scores": "arr[f32,256000] = [-1000.000000, -1000.000000, -1000.00...",
    "tokenizer.ggml.token_type": "arr[i32,256000] = [3, 3, 3, 3, 3, 4, 3, 3, 3, 3, 3, 3, ...",
    "tokenizer.ggml.bos_token_id": "u32 = 2",
    "tokenizer.ggml.eos_token_id": "u32 = 1",
    "tokenizer.ggml.add_bos_token": "bool = true",
    "tokenizer.ggml.add_space_prefix": "bool = false",
}
SUMMARY = """\
print_info: arch             = llama
print_info: n_embd           = 3072
print_info: n_layer          = 28
print_info: n_head           = 16
print_info: n_ff             = 24576
print_info: vocab type       = SPM
print_info: n_vocab          = 256000
print_info: BOS token        = 2 '<bos>'
"""


def dump(without=""):
    keys = {key: value for key, value in GEMMA_KEYS.items() if key != without}
    lines = [f"- kv {place}: {key} {value}" for place, (key, value) in enumerate(keys.items())]
    lines.insert(0, f"loaded meta data with {len(keys)} key-value pairs and 254 tensors from m.gguf")
    return "".join(f"llama_model_loader: {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (dump(), []),
        (dump().replace("gemma", "llama"), [("architecture-mislabelled", "error")]),
        (dump().replace("gemma", "llama").replace("= 28", "= 12"), []),
        (dump().replace("= true", "= false"), [("bos-not-added", "warning")]),
        (dump("tokenizer.ggml.pre"), [("scores-flat", "warning")]),
        (dump().replace("[3, 3,", "[3, 1,"), [("scores-flat", "warning")]),
        (dump("tokenizer.ggml.add_space_prefix"), [("space-prefix-unusual", "warning")]),
        (SUMMARY, [("architecture-mislabelled", "error")]),
        (SUMMARY.replace("llama", "gemma"), []),
    ],
    ids=["healthy", "as llama", "borrowed", "bos", "old scores", "scores", "space", "summary", "healthy summary"],
)
def test_the_general_rules_judge_what_a_log_shows(tmp_path, text, expected):
    assert problems(tokcheck.check(log(tmp_path, text))) == expected


@pytest.mark.parametrize("before", ["", CURRENT, CURRENT[:300] + "\n"], ids=["alone", "after the dump", "cut dump"])
@pytest.mark.parametrize(
    ("line", "location", "meaning"),
    [
        ("error loading model architecture: unknown model architecture: 'x'", "general.architecture", "architecture"),
        ("error loading model vocabulary: unknown pre-tokenizer type: 'x'", "tokenizer.ggml.pre", "pre-tokenizer"),
        ("error loading model vocabulary: cannot find tokenizer merges in model file", "tokenizer.ggml.merges", "BPE"),
        ("key not found in model: llama.context_length", "llama.context_length", "is missing"),
        ("missing tensor 'output.weight'", "output.weight", "is missing"),
        ("create_tensor: tensor 'output.weight' not found", "output.weight", "is missing"),
        ("check_tensor_dims: tensor 'token_embd.weight' has wrong shape", "token_embd.weight", "number of tokens"),
        ("done_getting_tensors: wrong number of tensors; expected 292, got 291", "", "tensors are not those"),
        ("tensor 'a' data is not within the file bounds, model is corrupted or incomplete", "", "cut short"),
        ("something that nobody has seen", "", "`something that nobody has seen`"),
    ],
)
def test_an_error_line_is_one_finding(tmp_path, before, line, location, meaning):
    [finding] = tokcheck.check(log(tmp_path, before + FAILED.format(line))).failing
    assert (finding.rule, finding.location) == ("log-error", location)
    assert meaning in finding.message
    assert ("-lv 4" in str(finding.evidence)) == (not before)


@pytest.mark.parametrize(
    "form",
    [
        "ollama  | llama_model_load: error loading model: {}",
        "```\nllama.cpp error: 'error loading model architecture: {}'\n```",
        '{{\n  "cause": "llama.cpp error: \'error loading model architecture: {}\'",\n  "data": {{}}\n}}',
        '{{"error":"exit status 1: error loading model: {0}\\nerror loading model: {0}"}}',
        'level=ERROR msg="runner died" error="error loading model: {0}\\nerror loading model: {0}"',
        "0.00.120.004 E llama_model_load: error loading model: {}",
        "Error: error loading model: {} llama_load_model_from_file: failed to load model",
        "I get `error loading model: {}`",
    ],
)
def test_what_other_programs_wrap_around_the_line_is_dropped(tmp_path, form):
    line = "unknown model architecture: 'next'"
    [finding] = tokcheck.compare(BPE, log(tmp_path, form.format(line))).failing
    assert finding.evidence["line"] == line


def test_decimal_commas_are_read(tmp_path):
    text = dump("tokenizer.ggml.pre").replace("-1000.", "-1000,")
    assert problems(tokcheck.check(log(tmp_path, text))) == [("scores-flat", "warning")]


def test_a_log_of_json_lines_is_read(tmp_path):
    text = "".join(json.dumps({"log": line + "\n"}) + "\n" for line in dump().replace("gemma", "llama").splitlines())
    assert problems(tokcheck.check(log(tmp_path, text))) == [("architecture-mislabelled", "error")]


def test_a_warning_is_folded_into_the_rule_that_finds_its_cause(tmp_path):
    warning = "load: missing pre-tokenizer type, using: 'default'\n"
    whole = re.sub(r".*ggml\.pre.*\n", "", CURRENT).replace("with 9", "with 8")
    assert problems(tokcheck.check(log(tmp_path, whole + warning))) == [("pre-missing", "error")]
    assert problems(tokcheck.check(log(tmp_path, warning))) == [("log-warning", "error")]


def test_warnings_that_healthy_models_cause_pass(tmp_path):
    warning = "load: control-looking token:    212 '</s>' was not control-type; this is probably a bug in the model.\n"
    assert problems(tokcheck.check(log(tmp_path, dump() + warning))) == []


def test_a_quiet_log_is_told_the_flag(tmp_path):
    with pytest.raises(tokcheck.TokcheckError, match="-lv 4"):
        tokcheck.check(log(tmp_path, "0.00.010.000 I srv    load_model: loading model 'm.gguf'\n"))


def test_show_gives_only_what_the_log_states(tmp_path):
    facts = overview(open_model(log(tmp_path, re.sub(r".*EOS token.*\n|.*EOG.*\n", "", CURRENT))))
    assert (facts["tokens"], facts["merges"], facts["types"]) == (640, 375, {})
    assert (facts["space_prefix"], facts["add_eos"], facts["stops"]) == (None, None, None)
    assert {role: token["text"] for role, token in facts["special"].items()} == {
        "bos": "<|begin_of_text|>",
        "eos": None,
    }


# The ends of logs of llama-server b9222.
GIVES_UP = "0.00.115.352 E srv          main: exiting due to model loading error\n"
NO_PROJECTOR = "0.00.114.724 E srv    load_model: failed to load multimodal model, 'p.gguf'\n" + GIVES_UP
NO_CLIP = "0.00.075.577 E mtmd_init_from_file: error: Failed to load CLIP model from p.gguf\n" + NO_PROJECTOR
CLIP = "0.00.075.495 E clip_init: failed to load model 'p.gguf': {}\n" + NO_CLIP
WIDTHS = "mismatch between text model (n_embd = 64) and mmproj (n_embd = 96)"
READY = "0.00.202.382 I srv          main: model loaded\n"
UNHEARD_OF = "0.00.100.000 E ferry_init: the tide is out\n"


@pytest.mark.parametrize("before", ["", CURRENT], ids=["alone", "after the dump"])
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (f"0.00.114.693 E mtmd_init_from_file: error: {WIDTHS}\n{NO_PROJECTOR}", ["another width", WIDTHS]),
        (CLIP.format("load_hparams: unknown projector type: next"), ["projector's type", "type: next"]),
        (CLIP.format("load_tensors: failed to seek for tensor v.post_ln.bias"), ["projector is cut short"]),
        (re.sub(r"(?m)^\S+ E ", "", CLIP.format("the tide is out")), ["projector does not load", "the tide"]),
        (NO_CLIP, ["projector does not load"]),
        (UNHEARD_OF + GIVES_UP, ["`ferry_init: the tide is out`"]),
        ("ferry_init: error: the tide is out\nmain: exiting due to model loading error\n", ["the tide is out"]),
        (GIVES_UP.replace("srv          main", "main"), ["exiting due to model loading error"]),
    ],
    ids=range(8),
)
def test_a_failed_load_fails_for_its_cause(tmp_path, before, ending, words):
    [finding] = tokcheck.check(log(tmp_path, before + ending)).failing
    assert finding.rule == "log-error"
    assert [word for word in words if word not in finding.message] == []


@pytest.mark.parametrize(
    "ending",
    [
        UNHEARD_OF,
        "Segmentation fault (core dumped)\n",
        "run.sh: line 3:  4242 Illegal instruction     llama-server -m m.gguf\n",
        'level=ERROR msg="Load failed" error="llama runner process has terminated: exit status 2"\n',
    ],
)
def test_a_load_that_ends_in_an_error_or_a_crash_fails(tmp_path, ending):
    assert problems(tokcheck.check(log(tmp_path, CURRENT + ending))) == [("log-error", "error")]


@pytest.mark.parametrize(
    "text",
    [
        UNHEARD_OF + CURRENT,
        CURRENT + UNHEARD_OF + READY,
        CURRENT + READY + UNHEARD_OF,
        CURRENT + "0.09.000.000 E srv    send_error: task id = 3, error: the request exceeds the context size\n",
        CURRENT + "warning: failed to mlock 1024-byte buffer\n",
        CURRENT + "There is no segmentation fault, but it never stops.\n",
    ],
    ids=range(6),
)
def test_an_error_that_the_load_survived_is_no_failed_load(tmp_path, text):
    assert problems(tokcheck.check(log(tmp_path, text))) == []
