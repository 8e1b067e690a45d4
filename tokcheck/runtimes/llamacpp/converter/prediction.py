"""Whether the converter will stop on a folder, and which route it takes to the vocabulary."""

from __future__ import annotations

from dataclasses import dataclass

from tokcheck.knowledge.converter import table
from tokcheck.model.memo import memoized
from tokcheck.runtimes.llamacpp.converter.settings import Settings, architecture_stop, pooling_stop, setting_stop
from tokcheck.runtimes.llamacpp.converter.stop import Stop
from tokcheck.runtimes.llamacpp.converter.vocabulary import Route, VocabularyRun
from tokcheck.runtimes.runtime import Model


@dataclass(frozen=True)
class Prediction:
    """What `--vocab-only` does. The weights can stop a whole conversion too: see `weight_stop`."""

    settings: Settings
    stops: tuple[Stop, ...]  # in the order in which the converter meets them
    route: Route | None = None
    doubt: str | None = None  # why there may be a stop that is not listed


@memoized
def predict(model: Model) -> Prediction:
    settings = Settings(model.artifact)
    if not settings.entry:
        return Prediction(settings, (architecture_stop(settings),))
    run = VocabularyRun(model, settings, table()["steps"][settings.entry["steps"]])
    first = setting_stop(settings)
    # The vocabulary's steps may miss the same setting again.
    last = None if first and run.stop and run.stop.cause == "setting" else run.stop
    stops = filter(None, [first, pooling_stop(model.artifact, settings), last])
    return Prediction(settings, tuple(stops), run.route, None if run.stop else run.doubt)
