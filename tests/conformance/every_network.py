"""Converts a tiny model of every class that the converter takes, and saves what `compare` makes of the results.

Usage: python -m tests.conformance.every_network LLAMA_CPP OUTPUT [CLASS...]
It is a program of its own because the converter brings its own `gguf`. No recipe was made from these sizes.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from scripts import tiny_networks as tiny
from tokcheck.api.inputs import open_model
from tokcheck.compare.catalog import all_rules
from tokcheck.compare.comparison import Comparison
from tokcheck.compare.gate import faults_of
from tokcheck.compare.verdict import tensor_count
from tokcheck.knowledge.recipes import recipes_by_names
from tokcheck.model.run import Run

SIZES = tiny.Sizes(8, 2, 16, 36, 6, 12, 10, 8, 12, 6, 40, (4, 8), 4)


def noise(shapes):
    draw = np.random.default_rng(0)
    return {name: np.asarray(draw.normal(0, 0.2, shape), "f4") for name, shape in shapes.items()}


def outcome(source, candidate):
    """Every architecture has the same borrowed vocabulary, so only the rules about the network are asked."""
    comparison = Comparison(open_model(source), open_model(candidate), Run())
    parts = {"tensors", "settings", "architecture"} if comparison.candidate.config.layers else {"tensors"}
    rules = [it for it in all_rules() if it.paired and parts.intersection(it.reads)]
    faults = [(rule, fault) for rule in rules for fault in faults_of(rule, comparison, Run())]
    return {
        "faults": [f"{rule.name}: {fault.message}" for rule, fault in faults if fault.severity != "note"],
        "not_compared": list(tensor_count(comparison).not_compared),
    }


def converted(class_name, llama_cpp, folder):
    try:
        tiny.converter_for(llama_cpp, folder).write()
    except (KeyError, TypeError):
        # The class wants a setting that only published configs have. Its tensors are written all the same.
        converter = tiny.converter_for(llama_cpp, folder)
        converter.set_gguf_parameters = lambda: None
        converter.write()
    return folder.with_suffix(".gguf")


def saved_by_mlx(class_name, _, folder):
    from safetensors.numpy import save_file

    copy = shutil.copytree(folder, folder.with_name("mlx"))
    save_file(tiny.as_mlx_stores(class_name, folder), copy / "model.safetensors", {"format": "mlx"})
    return copy


def outcomes_of(recipes, llama_cpp, scratch):
    found = {}
    for target, make in (("gguf", converted), ("mlx", saved_by_mlx)):
        if recipes.knows(target):
            folder = scratch / target / "tiny"
            tiny.save_tiny(recipes.name, SIZES, tiny.Options(*recipes.row["built_with"][target]), folder, noise)
            found[target] = outcome(folder, make(recipes.name, llama_cpp, folder))
    return found


def main(llama_cpp, output, *names):
    results = {}
    tiny.converter_classes(Path(llama_cpp))
    for recipes in recipes_by_names(names or tiny.shared_classes(Path(llama_cpp))):
        with tempfile.TemporaryDirectory() as scratch:
            results[recipes.name] = outcomes_of(recipes, Path(llama_cpp), Path(scratch))
    Path(output).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
