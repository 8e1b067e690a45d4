"""`export --to vectors`: the probes with their ids and decoded text, for a test suite in any language."""

from __future__ import annotations

import json
from pathlib import Path

from tokcheck.compare.alignment import Alignment
from tokcheck.compare.probes.for_pair import probes_for
from tokcheck.compare.probes.for_port import table_probes
from tokcheck.compare.probes.from_pipeline import pipeline_probes
from tokcheck.compare.probes.from_tokens import spread
from tokcheck.compare.rules.decoding.samples import EVERYDAY
from tokcheck.fix.storage import contents
from tokcheck.fix.storage.outputs import write_file
from tokcheck.fix.storage.write_guard import WriteGuard
from tokcheck.model.display import count
from tokcheck.model.errors import UnsupportedError
from tokcheck.model.report import Checked, ExportReport, Pair
from tokcheck.runtimes.runtime import Model

_MOST_WRAPPED = 100


def export_vectors(model: Model, path: Path, guard: WriteGuard) -> ExportReport:
    """Raises `EncodeError` or `UnsupportedError` if the model's files do not give its ids."""
    if error := model.encode_error:
        raise error
    if model.traits.is_opaque:
        raise UnsupportedError("its tables and settings cannot be read; export from the model's files")
    texts = _texts(model)
    # A file that does not say what is put around a text has no answer for `add_special`.
    wrapped = [] if model.add_bos is None else spread(texts, _MOST_WRAPPED)
    cases = [
        (text, add_special, ids)
        for some, add_special in ((texts, False), (wrapped, True))
        for text, ids in zip(some, model.encoder.encode_many(some, add_special), strict=True)
    ]
    encoded = [(text, add_special, ids) for text, add_special, ids in cases if ids is not None]
    decoded = model.decode_many([ids for _, _, ids in encoded])
    lines = (
        json.dumps(
            {"text": text, "add_special": add_special, "ids": ids, "decoded": it if isinstance(it, str) else None}
        )
        for (text, add_special, ids), it in zip(encoded, decoded, strict=True)
    )
    write_file(guard, path, contents.VECTORS, "".join(f"{line}\n" for line in lines).encode())
    failures = len(cases) - len(encoded)
    notices = [f"the source fails on {count(failures, 'probe')}, which the file leaves out"] if failures else []
    if not model.shows("all tokens"):
        notices.append(model.hidden["all tokens"].of("the source"))
    runtimes = (model.runtime.name, model.runtime.name)
    return ExportReport(
        pairs=(
            Pair(
                reference=model.path, candidate=str(path), runtimes=runtimes, verdict="equivalent", probes=len(encoded)
            ),
        ),
        checked=(Checked(path=model.path, runtime=model.runtime.name),),
        target="vectors",
        exact=model.shows("all tokens"),
        written=(str(path),),
        notices=tuple(notices),
    )


def _texts(model: Model) -> list[str]:
    """The same as a port is given, with the simplest first."""
    probes = probes_for(model, model, Alignment(model, model))
    return list(dict.fromkeys([*EVERYDAY, "", *probes, *pipeline_probes(model), *table_probes(model)]))
