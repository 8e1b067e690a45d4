"""What the generators of tokcheck/knowledge/history_*.tsv share. tokcheck/knowledge/history.py describes the format."""

import hashlib
import json
import os
from pathlib import Path

import urllib3

KNOWLEDGE = Path(__file__).resolve().parent.parent / "tokcheck" / "knowledge"
# Releases never change, so what has been downloaded or measured is kept here.
CACHE = Path(os.environ.get("TOKCHECK_DEV_CACHE", Path.home() / ".cache/tokcheck-dev"), "history")


def fingerprint(text):
    """For the name of something in the cache, so that it is made again when what made it has changed."""
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def minor(version):
    return ".".join(version.split(".")[:2])


def file_url(package, version, suffix):
    """The address of a release's file on PyPI."""
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    files = urllib3.request("GET", f"https://pypi.org/simple/{package}/", headers=accept, timeout=60).json()["files"]
    names = (f"-{version}-", f"-{version}.tar")
    return next(
        it["url"] for it in files if it["filename"].endswith(suffix) and any(n in it["filename"] for n in names)
    )


def write_history(name, releases):
    """`releases` holds each version, from the oldest on, with its facts by kind and name."""
    measured, changes = {}, {}
    for version, kinds in releases.items():
        for kind, values in kinds.items():
            measured.setdefault(kind, []).append(version)
            known = changes.setdefault(kind, {})
            for key in {*values, *known}:
                before = known[key][-1][1] if key in known else None
                if values.get(key) != before:
                    known.setdefault(key, []).append([version, values.get(key)])
    rows = {f"{kind}:{key}": steps for kind, known in changes.items() for key, steps in known.items()}
    lines = (
        f"{key}\t{json.dumps(row, separators=(',', ':'))}\n" for key, row in [("*", measured), *sorted(rows.items())]
    )
    (KNOWLEDGE / f"history_{name}.tsv").write_text("".join(lines), "utf-8")


def present(names):
    return dict.fromkeys(names, 1)
