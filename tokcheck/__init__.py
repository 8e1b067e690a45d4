"""Finds and repairs tokenizer and metadata faults in converted language models."""

# Importing a subpackage binds its name here, once. That is done first, so it never replaces the function later.
import tokcheck.compare
import tokcheck.fix
import tokcheck.forking
from tokcheck.version import __version__

tokcheck.forking.install()
_SUBPACKAGES = {name: globals().pop(name) for name in ("compare", "fix")}
del globals()["tokcheck"]

# Everything loads on first use, so that a converter pays nothing for the import.
_HOMES = {
    "compare": "api.checking",
    "check": "api.checking",
    "export": "api.exporting",
    "fix": "api.fixing",
    "guard": "api.guarding",
    "load": "api.tokenizer",
    "map_ids": "api.mapping",
    "rules": "api.describing",
    "set_values": "api.fixing",
    "show": "api.describing",
    "undo": "api.fixing",
    "ExportReport": "model.report",
    "FixReport": "model.report",
    "IdMap": "mapping.result",
    "Tokenizer": "api.tokenizer",
    "Report": "model.report",
    "Finding": "model.report",
    "CheckError": "model.report",
    "TokcheckError": "model.errors",
}
__all__ = [
    "CheckError",
    "ExportReport",
    "Finding",
    "FixReport",
    "IdMap",
    "Report",
    "TokcheckError",
    "Tokenizer",
    "__version__",
    "check",
    "compare",
    "export",
    "fix",
    "guard",
    "load",
    "map_ids",
    "rules",
    "set_values",
    "show",
    "undo",
]

TYPE_CHECKING = False  # `typing` takes longer to import than all of this
if TYPE_CHECKING:
    from tokcheck.api.checking import check, compare
    from tokcheck.api.describing import rules, show
    from tokcheck.api.exporting import export
    from tokcheck.api.fixing import fix, set_values, undo
    from tokcheck.api.guarding import guard
    from tokcheck.api.mapping import map_ids
    from tokcheck.api.tokenizer import Tokenizer, load
    from tokcheck.mapping.result import IdMap
    from tokcheck.model.errors import TokcheckError
    from tokcheck.model.report import CheckError, ExportReport, Finding, FixReport, Report
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tokcheck' has no attribute {name!r}")
        found = getattr(__import__(f"tokcheck.{_HOMES[name]}", fromlist=[name]), name)
        if name in _SUBPACKAGES:
            # `import tokcheck.compare.solo as solo` looks for `solo` on the function, so the two share attributes.
            attributes = vars(_SUBPACKAGES[name])
            attributes.update(vars(found))
            found.__dict__ = attributes
        globals()[name] = found
        return found

    def __dir__() -> list[str]:
        return __all__
