"""Changes one field of a healthy model at a time. The fields come from walking its documents, not from a list."""

import base64
import copy
import json
import os
import random
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import json_format
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests.support import FIXTURES, read_gguf, rewrite_gguf

# Of a long list or table, such as the vocabulary, only this many entries are changed.
_SAMPLED_ENTRIES = 2
_LONG = 64


class Mutant(NamedTuple):
    subject: Path
    file: Path
    path: tuple
    action: str  # "set", "delete" or "swap"
    value: Any = None  # what is set, or the key or place to swap with

    def __str__(self):
        place = self.subject.name if self.file == self.subject else f"{self.subject.name}/{self.file.name}"
        value = "" if self.action == "delete" else f" {self.value!r:.70}"
        return f"{place}: {self.action} {'.'.join(map(str, self.path))}{value}"

    def write(self, folder):
        """Returns the changed copy. It keeps the subject's name, which can say what a model is for."""
        target = folder / self.subject.name
        if self.subject.is_dir():
            shutil.copytree(self.subject, target, copy_function=os.symlink)
            (target / self.file.name).unlink()
        document = read_document(self.file)
        _write_document(self.file, self._applied_to(document), target / self.file.name if target.is_dir() else target)
        return target

    def _applied_to(self, document):
        holder = document
        for step in self.path[:-1]:
            holder = holder[step]
        key = self.path[-1]
        if self.action == "delete":
            del holder[key]
        elif self.action == "swap":
            holder[key], holder[self.value] = holder[self.value], holder[key]
        else:
            holder[key] = copy.deepcopy(self.value)
        return document


def all_mutants(subjects):
    """Besides small changes, a field gets the values that other subjects hold under its name."""
    files = [(subject, file) for subject in subjects for file in _documents_of(subject)]
    documents = {file: read_document(file) for _, file in files}
    seen = defaultdict(list)
    for file, document in documents.items():
        for path, value in _walk(document, random.Random(0)):
            if value not in seen[key := (_kind(file), _name(path))] and len(json.dumps(value)) < 2000:
                seen[key].append(value)
    return [mutant for subject, file in files for mutant in _mutants_of(subject, file, documents[file], seen)]


def _mutants_of(subject, file, document, seen):
    rng = random.Random(f"{subject.name}/{file.name}")
    for path, value in _walk(document, rng):
        if file.parent == FIXTURES and not path[0].startswith(("tokenizer.", "general.name")):
            continue  # these GGUFs have no tensors, so no runtime can show what their other keys do
        yield Mutant(subject, file, path, "delete")
        others = [it for it in seen[_kind(file), _name(path)] if it != value and _can_hold(file, value, it)]
        near = _near(value, file, path)
        for choices in filter(None, (near, [it for it in others if it not in near])):
            yield Mutant(subject, file, path, "set", rng.choice(choices))
        if isinstance(value, list | dict) and len(value) > (_LONG if isinstance(value, dict) else 1):
            one, other = rng.sample(_keys(value), 2)
            if value[one] != value[other]:
                yield Mutant(subject, file, (*path, one), "swap", other)
    absent = [(name, values) for (kind, name), values in seen.items() if kind == _kind(file) and len(name) == 1]
    for (key,), values in absent:
        if values and key not in document and (file.suffix != ".gguf" or key.startswith("tokenizer.")):
            yield Mutant(subject, file, (key,), "set", rng.choice(values))


def _walk(value, rng, path=()):
    if path:
        yield path, value
    if isinstance(value, list | dict):
        keys = _keys(value)
        is_table = len(keys) > _LONG or (len(keys) > _SAMPLED_ENTRIES and path[-1:] and "added_tokens" in str(path[-1]))
        for key in rng.sample(keys, _SAMPLED_ENTRIES) if is_table and path else keys:
            yield from _walk(value[key], rng, (*path, key))


def _keys(collection):
    return list(collection if isinstance(collection, dict) else range(len(collection)))


def _name(path):
    """A field's name wherever it stands: its key, under the top-level key."""
    return path if len(path) == 1 else (path[0], path[-1] if isinstance(path[-1], str) else len(path))


def _kind(file):
    is_config = file.name.endswith(("config.json", "map.json"))
    return file.name if is_config else file.suffix


def _near(value, file, path):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, *([value // 2] if value > 3 else [])]
    if isinstance(value, float):
        return [value * 4 if value else 0.5]
    if value is None:
        return [True, 0.5, "x"]
    if not isinstance(value, str):
        return []
    if file.suffix == ".model" and path[-1] == "precompiled_charsmap":
        return [base64.b64encode(base64.b64decode(value)[:-2]).decode()]
    is_enumeration = file.suffix == ".model" and path[-1] in ("type", "model_type")
    return [] if is_enumeration else [value + "x", *([value[:-1]] if value else [])]


def _can_hold(file, old, new):
    """A GGUF key keeps its type, and a protobuf field has only one."""
    return file.suffix == ".json" or type(old) is type(new)


def _documents_of(subject):
    files = sorted(subject.iterdir()) if subject.is_dir() else [subject]
    return [file for file in files if file.suffix in (".json", ".model", ".gguf")]


def read_document(file):
    if file.suffix == ".gguf":
        return read_gguf(file)
    if file.suffix == ".json":
        return json.loads(file.read_bytes())
    return json_format.MessageToDict(
        ModelProto.FromString(file.read_bytes()),
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
    )


def _write_document(original, document, target):
    if original.suffix == ".gguf":
        old = read_gguf(original)
        changed = [key for key in {**old, **document} if old.get(key) != document.get(key)]
        rewrite_gguf(original, target, {key: document.get(key) for key in changed})
    elif original.suffix == ".json":
        target.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")
    else:
        target.write_bytes(json_format.ParseDict(document, ModelProto()).SerializeToString())
