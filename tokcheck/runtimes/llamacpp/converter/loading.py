"""Whether `AutoTokenizer` gives the converter a tokenizer, under the transformers that the converter pins."""

from __future__ import annotations

from tokcheck.knowledge.converter import table
from tokcheck.model.artifact import Artifact
from tokcheck.model.display import quote
from tokcheck.model.setting import Location
from tokcheck.readers import claims
from tokcheck.readers.folder import CONFIG, TOKENIZER_CONFIG
from tokcheck.runtimes.llamacpp.converter.stop import Stop

_CLASS = Location("tokenizer_class", TOKENIZER_CONFIG)
_PORTABLE = "if tokenizer.json holds the whole tokenizer, set tokenizer_class to PreTrainedTokenizerFast"


def _declared_class(folder: Artifact) -> str | None:
    names = (folder.document(file).get("tokenizer_class") for file in (TOKENIZER_CONFIG, CONFIG))
    return next((name for name in names if isinstance(name, str)), None)


def load_stop(folder: Artifact, trusts_code: bool) -> Stop | None:
    declared, own = _declared_class(folder), claims.own_tokenizer_class(folder)
    if own and trusts_code:
        return _code_missing(folder, own)
    model_type, version = str(folder.document(CONFIG).get("model_type")), f"transformers {table()['transformers']}"
    if declared:
        is_known = declared.removesuffix("Fast") in table()["tokenizer_classes"].split()
    else:
        is_known = model_type in table()["types_with_tokenizer"].split()
    if own and not is_known:
        reason = "it asks whether to run the folder's own tokenizer code, and fails unless someone answers yes"
        advice = "read the code, then run the converter in a terminal and answer y"
        return _code_missing(folder, own) or Stop("code", reason, Location("auto_map", TOKENIZER_CONFIG), advice)
    if not is_known:
        lacks = f"the class {quote(declared)}" if declared else f"a tokenizer for the model type {quote(model_type)}"
        return Stop("class", f"{version}, which it pins, does not have {lacks}", _CLASS, _PORTABLE)
    if isinstance(folder.document(TOKENIZER_CONFIG).get("extra_special_tokens"), list):
        reason = f"{version}, which it pins, fails on a list of extra_special_tokens"
        place = Location("extra_special_tokens", TOKENIZER_CONFIG)
        return Stop("class", reason, place, "move the list to additional_special_tokens")
    return None


def _code_missing(folder: Artifact, own_class: str) -> Stop | None:
    file = own_class.rpartition(".")[0] + ".py"
    # `owner/repo--module.Class` is fetched from that repository.
    if "--" in own_class or file in file_names(folder):
        return None
    reason = f"the tokenizer's code, {quote(file)}, is not in the folder"
    return Stop("file", reason, Location("auto_map", TOKENIZER_CONFIG), "fetch it from the model's source")


def file_names(folder: Artifact) -> set[str]:
    return {*getattr(folder.source, "files", ()), *folder.parts, *folder.documents, *folder.unreadable}
