"""Writes the history of transformers, by running generate_transformers_classes.py under each release.

Each release is laid over this Python's packages, with the `tokenizers` and `huggingface_hub` that it asks for.
"""

import importlib.metadata
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from history_tables import CACHE, fingerprint, minor, present, write_history
from packaging.requirements import Requirement

from tokcheck.knowledge import pins

_MEASURER = Path(__file__).with_name("generate_transformers_classes.py")


def _installed(requirement):
    folder = CACHE / "packages" / fingerprint(requirement)
    if not (folder / ".whole").exists():
        options = ["-q", "--no-deps", "--no-compile", "--upgrade", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, requirement], check=True, capture_output=True)
        (folder / ".whole").touch()
    return folder


def environment_with(version):
    """The environment variables under which this Python imports that release."""
    folders = [_installed(f"transformers=={version}")]
    [release] = importlib.metadata.distributions(path=[str(folders[0])])
    for wanted in map(Requirement, release.requires):
        is_versioned = wanted.name in ("tokenizers", "huggingface-hub") and wanted.marker is None
        if is_versioned and importlib.metadata.version(wanted.name) not in wanted.specifier:
            folders.append(_installed(str(wanted)))
    return os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, folders), str(Path(__file__).parents[1])])}


def measure(version, environment):
    file = CACHE / f"transformers-{version}-{fingerprint(_MEASURER.read_text())}.json"
    if not file.exists():
        command = [sys.executable, _MEASURER, "--print"]
        file.write_bytes(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    return json.loads(file.read_bytes())


def with_parts(record, parts, place_of):
    """The record of a class, with each index into `parts` replaced."""
    pipelines = {mix: it and [place_of(parts[i]) for i in it] for mix, it in record.get("pipelines", {}).items()}
    wrapping = {"bare_wrapping": place_of(parts[record["bare_wrapping"]])} if "bare_wrapping" in record else {}
    return record | wrapping | ({"pipelines": pipelines} if pipelines else {})


def main():
    CACHE.mkdir(parents=True, exist_ok=True)
    [old, *versions] = pins.TRANSFORMERS_HISTORY.split()
    with ThreadPoolExecutor(2) as pool:
        jobs = {minor(it): pool.submit(measure, it, environment_with(it)) for it in versions}
    tables = {version: job.result() for version, job in jobs.items()}
    newest = tables[minor(versions[-1])]
    parts = []

    def place_of(part):
        parts.extend([] if part in parts else [part])
        return parts.index(part)

    def record_of(name, table):
        """One that is the newest release's is not stored again."""
        spelled = [with_parts(it["classes"].get(name, {}), it["parts"], json.dumps) for it in (table, newest)]
        return 1 if spelled[0] == spelled[1] else with_parts(table["classes"][name], table["parts"], place_of)

    oldest = json.loads((_MEASURER.parents[1] / "tokcheck/knowledge/transformers_4.json").read_bytes())
    releases = {minor(old): {"type": present(oldest["model_types"])}}
    for version, table in tables.items():
        releases[version] = {
            "type": present(table["model_types"]),
            "registered": table["by_model_type"],
            "overriding": present(table["overriding_types"]),
            "choice": table["choices"],
            "alias": table["aliases"],
            "class": {name: record_of(name, table) for name in table["classes"]},
        }
    releases[version]["parts"] = {"all": parts}
    write_history("transformers", releases)


if __name__ == "__main__":
    main()
