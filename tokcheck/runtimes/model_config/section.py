"""The part of config.json that describes the text model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tokcheck.model.artifact import Artifact
from tokcheck.readers.claims import TEXT_CONFIG_PATHS
from tokcheck.readers.folder import CONFIG
from tokcheck.readers.numbers import as_meant
from tokcheck.runtimes.runtime import Setting

_PREFIX = f"{CONFIG}, "


class Section(NamedTuple):
    values: Mapping[str, Any]
    path: tuple[str, ...] = ()

    def locate(self, key: str) -> str:
        return _PREFIX + ".".join((*self.path, key))

    def get(self, *keys: str) -> Setting[Any] | None:
        """The first of these keys that is not null."""
        key = next((key for key in keys if self.values.get(key) is not None), None)
        return None if key is None else Setting(as_meant(key, self.values[key]), self.locate(key))

    def child(self, *path: str) -> Section:
        """Empty if there is no such object."""
        values: Any = self.values
        for key in path:
            values = values[key] if isinstance(values.get(key), Mapping) else {}
        return Section(values, (*self.path, *path))


def text_section(folder: Artifact) -> Section:
    root = Section(folder.document(CONFIG))
    return next((nested for path in TEXT_CONFIG_PATHS if (nested := root.child(*path)).values), root)


def edit_key(location: str) -> str:
    """The `key` of an `Edit` that writes there."""
    return f"{CONFIG}:{location.removeprefix(_PREFIX)}"
