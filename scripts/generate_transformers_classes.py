"""Writes tokcheck/knowledge/transformers_N.json for the installed transformers, whose major version is N.

Run it once under version 4 and once under version 5. With `--print` it writes to standard output instead.
It loads a tiny tokenizer.json under every class, with every mix of options, and records what the class makes of it.
The format is described in tokcheck/knowledge/transformers_classes.py.
"""

import base64
import inspect
import itertools
import json
import re
import struct
import sys
import tempfile
from pathlib import Path

import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors
from transformers.models.auto import configuration_auto, tokenization_auto

from tokcheck.knowledge.transformers import GENERIC, situation, type_family

MAJOR = int(transformers.__version__.partition(".")[0])
ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
# The probe names its special tokens like this, so that the record shows which role went where.
ROLE_TOKENS = {f"{role}_token": f"<<{role}>>" for role in ROLES}
# Some classes look tokens up by name, and BigBird's takes id 100 for granted.
TEXTS = [*"abcdefg", *ROLE_TOKENS.values(), "ab", "[UNK]", "[CLS]", "[SEP]", "<unk>", *map(str, range(100))]
# A charsmap that changes nothing: a trie with one empty node for each byte.
CHARSMAP = struct.pack("<I", 1024) + bytes(1024)
STAGES = ("normalizer", "pre_tokenizer", "decoder")
BERT_FIELDS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
# Arguments that every class is tried with, since some take them from `**kwargs`.
USUAL_OPTIONS = ("add_prefix_space", "legacy", *BERT_FIELDS)


def probe_file(kind, charsmap=False, wraps=True):
    vocab = {text: i for i, text in enumerate(TEXTS)}
    tokenizer = Tokenizer(
        {
            "BPE": lambda: models.BPE(vocab, [("a", "b")]),
            "Unigram": lambda: models.Unigram([(text, 0.0) for text in TEXTS], 0),
            "WordPiece": lambda: models.WordPiece(vocab),
        }[kind]()
    )
    tokenizer.normalizer = normalizers.Precompiled(CHARSMAP) if charsmap else normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    if wraps:
        tokenizer.post_processor = processors.TemplateProcessing("g $A", "g $A $B:1", [("g", vocab["g"])])
    return tokenizer.to_str()


def load(cls, file, **options):
    """None if the class refuses."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(file)
        Path(folder, "tokenizer_config.json").write_text(json.dumps(options))
        try:
            return cls.from_pretrained(folder)
        except Exception:
            return None


def document(tokenizer):
    return json.loads(tokenizer.backend_tokenizer.to_str())


def wrapping(tokenizer):
    """The post-processor's templates for one text and for a pair. None if it is still the probe file's."""
    plain = Tokenizer(models.WordLevel({"$A": 0, "$B": 1}))
    if tokenizer.backend_tokenizer.post_processor is not None:
        plain.post_processor = tokenizer.backend_tokenizer.post_processor
    encodings = plain.encode("$A"), plain.encode("$A", "$B")
    templates = [list(zip(encoding.tokens, encoding.type_ids, strict=True)) for encoding in encodings]
    return None if templates[0][0][0] == "g" else templates


def pipeline(cls, kind, options):
    options = dict(options)
    tokenizer = load(cls, probe_file(kind, options.pop("charsmap", False)), **ROLE_TOKENS, **options)
    if tokenizer is None:
        return None
    built = document(tokenizer)
    model = {key: value for key, value in built["model"].items() if key not in ("vocab", "merges")}
    if model.get("unk_id") == TEXTS.index("<<unk>>"):
        model["unk_id"] = "<<unk>>"
    stages = json.dumps({stage: built[stage] for stage in STAGES})
    stages = json.loads(stages.replace(base64.b64encode(CHARSMAP).decode(), "<<charsmap>>"))
    return {**stages, "model": model, "wrapping": wrapping(tokenizer)}


def arguments(cls):
    """The default of each argument. A subclass's default hides its parent's."""
    signatures = (inspect.signature(parent.__init__) for parent in reversed(cls.__mro__))
    return {name: it.default for signature in signatures for name, it in signature.parameters.items()}


def default_tokens(tokenizer):
    named = {role: str(token) for role in ROLES if (token := getattr(tokenizer, f"{role}_token", None))}
    added = [token for _, token in sorted(tokenizer.added_tokens_decoder.items())]
    others = [token.content for token in added if token.content not in named.values()]
    return {
        "tokens": named,
        "strips_before": [token.content for token in added if token.lstrip],
        "sentinels": sum(text.startswith("<extra_id_") for text in others),
        "other_tokens": sorted(text for text in others if not text.startswith("<extra_id_")),
    }


def needed_files(cls):
    """The files that the class reads when there is no tokenizer.json, or when it cannot use one."""
    cls = getattr(cls, "slow_tokenizer_class", None) or cls
    defaults = arguments(cls)
    is_fast = issubclass(cls, transformers.PreTrainedTokenizerFast)
    return [
        file
        for key, file in getattr(cls, "vocab_files_names", {}).items()
        if (key in ("vocab_file", "merges_file") if is_fast else defaults.get(key) is inspect.Parameter.empty)
    ]


def describe_5(cls, shared):
    loaded = {kind: it for kind in ("BPE", "Unigram", "WordPiece") if (it := load(cls, probe_file(kind)))}
    kinds = [kind for kind, tokenizer in loaded.items() if document(tokenizer)["model"]["type"] == kind]
    if not kinds or any(loaded[kinds[0]].convert_tokens_to_ids(text) != i for i, text in enumerate(TEXTS)):
        return {"kind": "unknown"}
    kind, defaults = kinds[0], arguments(cls)
    usual = pipeline(cls, kind, {})
    tried = {*USUAL_OPTIONS, *(name for name, value in defaults.items() if isinstance(value, bool)), "charsmap"}
    options = [key for key in sorted(tried) if any(pipeline(cls, kind, {key: on}) != usual for on in (True, False))]
    mixes = itertools.product(*((False, True) if key == "charsmap" else (False, True, None) for key in options))
    built = {
        "".join(str(value)[0] for value in mix): pipeline(cls, kind, zip(options, mix, strict=True)) for mix in mixes
    }
    bare = load(cls, probe_file(kind, wraps=False), **ROLE_TOKENS)
    return {
        "kind": "rebuilds",
        "loads": list(loaded),
        # Some classes take words with their boxes on a page, and refuse a plain text.
        "takes_boxes": "pad_token_label" in defaults,
        "options": {key: defaults.get(key) for key in options},
        "pipelines": {mix: it and [shared(part) for part in it.values()] for mix, it in built.items()},
        "bare_wrapping": bare and shared(wrapping(bare)),
        **default_tokens(loaded[kind]),
    }


def describe_inheriting(cls):
    """A class of version 5 that has no constructor of its own is handed the file itself."""
    file = probe_file("BPE")
    loaded = load(cls, file)
    if loaded and all(document(loaded)[stage] == json.loads(file)[stage] for stage in STAGES):
        return {"kind": "file", **default_tokens(loaded)}
    return {"kind": "unknown"}


def describe_4(cls):
    """Version 4 runs tokenizer.json, after it has overwritten a few of its fields."""
    file = probe_file("BPE")
    if (usual := load(cls, file)) is None:
        return {"kind": "unknown"}
    defaults = arguments(cls)

    def follows(key, field):
        loaded = {value: load(cls, file, **{key: value}) for value in (True, False)}
        return all(it and document(it)["normalizer"].get(field) == value for value, it in loaded.items())

    flagged = load(cls, file, **ROLE_TOKENS, add_bos_token=True, add_eos_token=True)
    has_flags = flagged and (wrapping(flagged) or [[]])[0] == [("<<bos>>", 0), ("$A", 0), ("<<eos>>", 0)]
    return {
        "kind": "file",
        "normalizer_fields": {key: field for key, field in BERT_FIELDS.items() if follows(key, field)},
        "options": {
            **{key: defaults.get(key) for key, field in BERT_FIELDS.items() if follows(key, field)},
            "add_prefix_space": document(usual)["pre_tokenizer"].get("add_prefix_space"),
        },
        "flags": {end: defaults[f"add_{end}_token"] for end in ("bos", "eos")}
        if has_flags and "add_bos_token" in defaults and "add_eos_token" in defaults
        else {},
        "converts_for_prefix": 'kwargs["from_slow"] = True' in inspect.getsource(cls.__init__),
        **default_tokens(usual),
    }


def describe(cls, shared):
    if getattr(cls, "is_dummy", False):  # it stands in for a class whose library is not installed
        return {"kind": "unknown"}
    if not issubclass(cls, transformers.PreTrainedTokenizerFast):
        return {"kind": "python", "files": needed_files(cls)}
    if MAJOR == 4:
        found = describe_4(cls)
    elif "__init__" in vars(cls) and cls is not transformers.TokenizersBackend:
        found = describe_5(cls, shared)
    else:
        found = describe_inheriting(cls)
    return {key: value for key, value in {**found, "files": needed_files(cls)}.items() if value}


def exported(pattern):
    """The names that transformers exports from the modules that match."""
    modules = transformers._class_to_module
    return sorted(name for name, module in modules.items() if name[0].isupper() and re.search(pattern, module))


def tokenizer_classes():
    """Each name that `AutoTokenizer` accepts, with its class."""
    mapped = tokenization_auto.TOKENIZER_MAPPING_NAMES.values()
    names = {name for it in mapped for name in (it if isinstance(it, tuple) else [it]) if name}
    names |= {name for name in dir(transformers) if re.search(r"Tokenizer(Fast)?$", name)}
    names |= {"BloomTokenizer", "PythonBackend", "TokenizersBackend"}
    for name in sorted(names - {"AutoTokenizer"}):
        try:
            cls = tokenization_auto.tokenizer_class_from_name(name)
        except (ImportError, AttributeError):
            continue
        if cls and (getattr(cls, "is_dummy", False) or hasattr(cls, "from_pretrained")):
            yield name, cls


def chosen_by_auto(model_type, declared, is_byte_level):
    """The name of the class that `AutoTokenizer` picks for the probe. None if it raises."""
    probe = json.loads(probe_file("BPE")) | ({} if is_byte_level else {"pre_tokenizer": None})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(json.dumps(probe))
        Path(folder, "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": declared} if declared else {}))
        if model_type:
            Path(folder, "config.json").write_text(json.dumps({"model_type": model_type}))
        try:
            return type(transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)).__name__
        except Exception:
            return None


def choices(by_type, overriding, classes):
    """Whose class wins, for each kind of model type and of declared class. `situation` names the kinds."""
    usable = {name for name, it in classes.items() if "BPE" in it.get("loads", ())} | {GENERIC, "MistralCommonBackend"}
    found = {}
    for model_type in [None, *sorted(configuration_auto.CONFIG_MAPPING_NAMES, key=lambda it: (len(it), it))]:
        registered = by_type.get(model_type)
        family = type_family(bool(model_type), registered, model_type in overriding)
        other = "GPT2Tokenizer" if registered == "Qwen2Tokenizer" else "Qwen2Tokenizer"
        names = (None, registered, other, "LlamaTokenizerFast", "PreTrainedTokenizerFast", "NoSuchTokenizer")
        for is_byte_level, declared in itertools.product((True, False), names):
            key = situation(family, declared, registered, declared != "NoSuchTokenizer", is_byte_level)
            if key in found or (registered and registered not in usable):
                continue
            # A config that cannot be made of its defaults says nothing about the choice.
            if picked := chosen_by_auto(model_type, declared, is_byte_level):
                winners = {(declared or "").removesuffix("Fast"): "declared", registered: "registered"}
                found[key] = "generic" if picked == GENERIC else winners.get(picked, "generic")
    return dict(sorted(found.items()))


def table():
    parts = []

    def shared(part):
        if part not in parts:
            parts.append(part)
        return parts.index(part)

    found = dict(tokenizer_classes())
    names = {name: name if getattr(cls, "is_dummy", False) else cls.__name__ for name, cls in found.items()}
    classes = {names[name]: cls for name, cls in found.items()}
    mapped = tokenization_auto.TOKENIZER_MAPPING_NAMES.items()
    by_type = {kind: it[1] or it[0] if isinstance(it, tuple) else it for kind, it in mapped}
    models_found = exported(r"\.modeling_(?!tf_|flax_)")
    described = {name: describe(cls, shared) for name, cls in sorted(classes.items())}
    overriding = sorted(getattr(tokenization_auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ()))
    return {
        "version": transformers.__version__,
        "classes": described,
        "choices": choices(by_type, overriding, described) if MAJOR > 4 else {},
        "aliases": {name: real for name, real in names.items() if name != real},
        "parts": parts,
        "by_model_type": {kind: name for kind, name in sorted(by_type.items()) if name},
        "overriding_types": overriding,
        "model_types": sorted(configuration_auto.CONFIG_MAPPING_NAMES),
        "architectures": [name for name in models_found if not name.endswith("PreTrainedModel")],
        "processors": exported(r"\.processing_"),
    }


def as_text(found):
    """One line for each class, so that a new release makes a readable diff."""

    def compact(value):
        return json.dumps(value, separators=(",", ":"))

    classes = ",\n".join(f"{compact(name)}:{compact(it)}" for name, it in found.pop("classes").items())
    rest = ",\n".join(f"{compact(key)}:{compact(value)}" for key, value in found.items())
    return f'{{"classes":{{\n{classes}}},\n{rest}}}\n'


if __name__ == "__main__":
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    text = as_text(table())
    if "--print" in sys.argv:
        sys.stdout.write(text)
    else:
        (Path(__file__).parents[1] / "tokcheck" / "knowledge" / f"transformers_{MAJOR}.json").write_text(text)
