"""Applies edits to a folder's configs and chat templates."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tokcheck.editing.tokenizer_json import with_value
from tokcheck.model.edit import Edit
from tokcheck.model.errors import EditError
from tokcheck.model.gguf import ROLE_KEYS
from tokcheck.model.vocab import SPECIAL_KINDS, WHOLE_KINDS, Matching, Vocab
from tokcheck.readers import claims
from tokcheck.readers import folder as names
from tokcheck.runtimes.runtime import Model
from tokcheck.runtimes.transformers.classes import is_written_out

_DECODER = "added_tokens_decoder"


class SideFiles:
    """A working copy of a folder's side files. `state` writes an edit into `documents`."""

    def __init__(self, model: Model) -> None:
        self._model, self._folder = model, model.artifact
        self.documents = dict(self._folder.documents)

    def state(self, edit: Edit) -> None:
        setting, value, vocab = edit.setting, edit.value, self._model.vocab
        if setting in ROLE_KEYS:
            self._role(setting, value)
        elif setting in ("add_bos", "add_eos"):
            self._set(names.TOKENIZER_CONFIG, f"{setting}_token", value)
        elif setting in ("add_space_prefix", "prefix_scheme"):
            self._prefix(edit)
        elif setting == "stops":
            self._stops(value)
        elif setting == "template":
            self._template(edit.key, value)
        elif setting == "tokens":
            edited = value.applied_to(vocab)
            self._added_tokens(edited, [*value.rows, *range(len(edited), len(vocab))])
        elif setting == "kinds":
            self._added_tokens(replace(vocab, kinds=bytes(value.get(i, k) for i, k in enumerate(vocab.kinds))), value)
        elif setting == "matching":
            self._added_tokens(replace(vocab, matching={**vocab.matching, **value}), value)
        elif setting == "key":
            file, _, key = edit.key.rpartition(":")
            self._set(file, key, value)

    def _role(self, role: str, token_id: int | None) -> None:
        if role not in claims.NAMED_ROLES:
            raise EditError(f"a folder has no place for the {role} token")
        key, text = f"{role}_token", self._model.text_of(token_id) or None
        for file in (names.TOKENIZER_CONFIG, names.SPECIAL_TOKENS_MAP):
            old = self._get(file, key)
            if old is not None or file == names.TOKENIZER_CONFIG:
                self._set(file, key, {**old, "content": text} if text and isinstance(old, Mapping) else text)
        old_id = self._model.id_of(role)
        for claim in claims.id_claims(self._folder, role):
            if token_id is not None and token_id in claim.value:
                continue
            if len(claim.value) == 1 and (role != "eos" or claim.value[0] == old_id):
                self._set(claim.file, claim.key, token_id)
            elif token_id is not None:
                self._set(claim.file, claim.key, [token_id, *claim.value])

    def _prefix(self, edit: Edit) -> None:
        prefixed = edit.value not in (False, "never")
        if self._get(names.TOKENIZER_CONFIG, "add_prefix_space") is not None or not prefixed:
            self._set(names.TOKENIZER_CONFIG, "add_prefix_space", prefixed)
        if edit.setting == "prefix_scheme" and prefixed:
            self._set(names.TOKENIZER_CONFIG, "legacy", edit.value != "first")

    def _stops(self, ids: tuple[int, ...]) -> None:
        places = [(claim.file, claim.key) for claim in claims.id_claims(self._folder, "eos")]
        if names.GENERATION_CONFIG in self.documents or names.CONFIG not in self.documents:
            places.append((names.GENERATION_CONFIG, "eos_token_id"))
        for file, key in places or [(names.CONFIG, "eos_token_id")]:
            self._set(file, key, ids[0] if len(ids) == 1 else list(ids))

    def _template(self, name: str, text: str | None) -> None:
        found = claims.template_claims(self._folder)
        files = [claim.file for claimed, claim in found if claimed == name]
        is_inline = bool(found) and not any(claim.file.endswith(".jinja") for _, claim in found)
        own_file = names.TEMPLATE_FILE if name == claims.DEFAULT_TEMPLATE else f"{names.TEMPLATE_FOLDER}{name}.jinja"
        if "/" in name or "\\" in name:
            raise EditError(f"{name!r} cannot be the name of a template file")
        for file in dict.fromkeys([*files, names.TOKENIZER_CONFIG if is_inline else own_file]):
            if not file.endswith(".jinja"):
                inline = {other: claim.value for other, claim in found if claim.file == file} | {name: text}
                entries = [{"name": other, "template": body} for other, body in inline.items() if body is not None]
                only_default = [entry["name"] for entry in entries] == [claims.DEFAULT_TEMPLATE]
                self._set(file, "chat_template", entries[0]["template"] if only_default else entries or None)
            elif text is None:
                self.documents.pop(file, None)
            else:
                self.documents[file] = text

    def _added_tokens(self, vocab: Vocab, touched: Iterable[int]) -> None:
        ids = set(touched)
        added = {i for i in ids if vocab.has(i) and vocab.kinds[i] in WHOLE_KINDS}
        decoder = self._get(names.TOKENIZER_CONFIG, _DECODER)
        if isinstance(decoder, Mapping):
            entries = {key: entry for key, entry in decoder.items() if not key.isdecimal() or int(key) not in ids}
            for i in added:
                flags = vars(vocab.matching.get(i, Matching()))
                old: Any = decoder.get(str(i)) if isinstance(decoder.get(str(i)), Mapping) else {}
                is_special = vocab.kinds[i] in SPECIAL_KINDS
                entries[str(i)] = {**old, "content": vocab.texts[i], **flags, "special": is_special}
            self._set(names.TOKENIZER_CONFIG, _DECODER, dict(sorted(entries.items(), key=lambda e: e[0].zfill(12))))
        if names.ADDED_TOKENS in self.documents or not (decoder is not None or is_written_out(self._folder)):
            old_ids = self._folder.document(names.ADDED_TOKENS)
            kept = {text: i for text, i in old_ids.items() if not isinstance(i, int) or i not in ids}
            first = min((i for i in old_ids.values() if isinstance(i, int)), default=len(self._model.vocab))
            listed = kept | {vocab.texts[i]: i for i in sorted(added) if i >= first}
            if listed != old_ids:
                self.documents[names.ADDED_TOKENS] = listed

    def _get(self, file: str, key: str) -> Any:
        return self.documents.get(file, {}).get(key)

    def _set(self, file: str, dotted_key: str, value: Any) -> None:
        if file in self._folder.unreadable:
            raise EditError(f"{file} cannot be edited: {self._folder.unreadable[file].cause}")
        edited = with_value(self.documents.get(file), dotted_key.split("."), value)
        # Python finds 2.0 equal to 2, but they are written differently, so compare the reprs too.
        if (old := self.documents.get(file, {})) != edited or repr(old) != repr(edited):
            self.documents[file] = edited
