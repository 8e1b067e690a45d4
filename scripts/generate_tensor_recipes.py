"""Writes tokcheck/knowledge/tensor_recipes.tsv: what llama.cpp's converter, mlx-lm and transformers do to tensors.

Usage: python scripts/generate_tensor_recipes.py LLAMA_CPP_SOURCE (with the conformance environment's Python)

Every value of a tiny model is made unique, so each value that comes out names the place that it came from. A model
whose tensors are rearranged is built in four sizes, which turns the places into formulas.
"""

import json
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache, partial
from math import prod
from pathlib import Path

import numpy as np

from scripts import tiny_networks as tiny
from scripts.strided_blocks import blocks_of, formula
from tokcheck.knowledge.tensor_names import LAYER, parsed, root_of

TABLE = Path(__file__).resolve().parent.parent / "tokcheck" / "knowledge" / "tensor_recipes.tsv"
BUILDS = [
    tiny.Sizes(6, 2, 16, 56, 3, 20, 14, 4, 10, 18, 42, (3, 12), 4),
    tiny.Sizes(12, 3, 8, 44, 5, 26, 22, 6, 14, 10, 60, (5, 10), 3),
    tiny.Sizes(10, 5, 8, 52, 7, 10, 6, 10, 22, 14, 70, (2, 6), 5),
    tiny.Sizes(4, 2, 24, 68, 4, 34, 18, 14, 6, 22, 52, (7, 14), 2),
]
_LAYOUT_KEY = re.compile(r".*(head|groups|state|rank|d_kv).*|hidden_size|n_embd")
_STEP = 1 / tiny.MOST_VALUES
# What may have been done to a value, and its inverse. The tags lie between 1 and 2, so the results do not overlap.
_OPERATIONS = [
    ({}, lambda values: values),
    ({"adds": 1}, lambda values: values - 1),
    ({"adds": -1}, lambda values: values + 1),
    ({"is_negated_exponential": True}, lambda values: np.log(-values)),
]


@cache
def _shuffled():
    """The tags in a fixed random order, so that a sum of two is seldom a third, and the place of each."""
    order = np.random.default_rng(0).permutation(tiny.MOST_VALUES)
    return order, np.argsort(order)


class Tags:
    """Gives every value of a checkpoint its own number, and finds it again."""

    def fill(self, shapes):
        self.shapes, self.names = shapes, list(shapes)
        self.starts = np.cumsum([0, *map(prod, shapes.values())])
        order, self.places = _shuffled()
        values = (1 + order[: self.starts[-1]] * _STEP).astype("f4")
        parts = np.split(values, self.starts[1:-1])
        self.values = {name: part.reshape(shapes[name]) for name, part in zip(shapes, parts, strict=True)}
        return self.values

    def origins(self, values):
        """What was done to the values, and each one's place among all tags. None if they are not the checkpoint's."""
        for operation, undo in _OPERATIONS:
            with np.errstate(all="ignore"):
                numbers = (undo(values.astype("f8")) - 1) / _STEP
            if ((numbers > -0.5) & (numbers < tiny.MOST_VALUES - 0.5)).all():
                places = self.places[np.rint(numbers).astype(int)]
                if (places < self.starts[-1]).all():
                    return operation, places
        return self._scaled(values)

    def _scaled(self, values):
        for number, source in enumerate(it.ravel() for it in self.values.values()):
            if source.size == values.size > 4 and np.ptp(values) and np.corrcoef(source, values)[0, 1] > 1 - 1e-6:
                scale, shift = np.polyfit(source.astype("f8"), values, 1)
                operation = {"times": float(f"{scale:.5g}"), "adds": round(shift, 4) + 0}
                return operation, self.starts[number] + np.arange(source.size)
        return None

    def recipe(self, name, values):
        """What was done, and the blocks by source. None if no recipe would hold for another layer or size."""
        if not values.size or (found := self.origins(values.ravel())) is None:
            return None
        numbers, by_source = np.searchsorted(self.starts, found[1], "right") - 1, {}
        for number in np.unique(numbers):
            source, targets = parsed(self.names[number]), np.flatnonzero(numbers == number)
            if source.layer != parsed(name).layer:
                return None
            before = (source.expert or 0) * prod(self.shapes[self.names[number]])
            by_source.setdefault(source.pattern, []).append((targets, found[1][targets] - self.starts[number] + before))
        places = {source: np.concatenate(parts, 1) for source, parts in by_source.items()}
        blocks = {source: blocks_of(*it[:, np.argsort(it[0])]) for source, it in places.items()}
        if None in blocks.values():
            return None
        # Outside the layers, a table of tokens may be cut short.
        is_whole = parsed(name).layer is None or values.size == prod(self.shapes[self.names[numbers[0]]])
        return found[0] | ({"copies": next(iter(blocks))} if is_whole and _is_in_order(blocks) else {}), blocks


def _is_in_order(blocks):
    """All values come from one source, in its order."""
    ((start, axes), *more), *others = blocks.values()
    return not (more or others) and start == (0, 0) and [axis[1:] for axis in axes] in ([], [(1, 1)])


def _converted(llama_cpp, kind, folder):
    """Tensors that the converter fuses only on request are added to the others."""

    def written(**options):
        converter = tiny.converter_for(llama_cpp, folder, kind, **options)
        converter.prepare_tensors()
        tensors = converter.gguf_writer.tensors[0].items()
        return {name: np.asarray(it.tensor, "f4") for name, it in tensors if it.tensor.dtype.kind == "f"}

    found = written()
    with suppress(Exception):
        found = written(fuse_qkv=True, fuse_gate_up_exps=True) | found
    return found


def _symbols(folder):
    config = json.loads((folder / "config.json").read_bytes())
    sizes = tiny.text_section(config) | {f"vision.{key}": it for key, it in (config.get("vision_config") or {}).items()}
    return {key: it for key, it in sizes.items() if type(it) is int and it > 0 and _LAYOUT_KEY.fullmatch(key)}


class Build:
    """One tiny model. `watch` tells what a program makes of it."""

    def __init__(self, class_name, options, scratch, number):
        self.folder, self.tags = Path(tempfile.mkdtemp(dir=scratch), "tiny"), Tags()
        tiny.save_tiny(class_name, BUILDS[number], options, self.folder, self.tags.fill)
        self.symbols = _symbols(self.folder)

    def watch(self, program):
        """By each tensor's pattern and sources: its shape, and its recipe."""
        self.outputs, seen = program(self.folder), {}
        for name, values in self.outputs.items():
            if parsed(name).expert is None and (recipe := self.tags.recipe(name, values)):
                seen.setdefault((parsed(name).pattern, tuple(sorted(recipe[1]))), (values.shape, *recipe))
        return seen


def _general(sightings, symbols):
    """One recipe from what each build showed. None if they do not fit one formula."""
    shapes, operations, blocks = zip(*sightings, strict=True)
    if any(it != operations[0] for it in operations):
        return None
    if "copies" in operations[0]:
        return operations[0]
    numbers = [
        [(source, *start, *sum(axes, ())) for source in sorted(it) for start, axes in it[source]] for it in blocks
    ]
    if len({(len(shape), *map(len, it)) for shape, it in zip(shapes, numbers, strict=True)}) > 1:
        return None
    known = {f"dim{axis}": sizes for axis, sizes in enumerate(zip(*shapes, strict=True))}
    known |= {key: tuple(it[key] for it in symbols) for key in sorted(symbols[0]) if all(key in it for it in symbols)}
    # A size that never changes would pass for a constant, and one that equals another adds nothing.
    known = {name: sizes for sizes, name in {sizes: name for name, sizes in reversed(known.items())}.items()}
    known = {name: sizes for name, sizes in known.items() if len(set(sizes)) > 1}
    rows = [
        [block[0][0], *(formula(it, known) for it in list(zip(*block, strict=True))[1:])]
        for block in zip(*numbers, strict=True)
    ]
    return None if any(None in row for row in rows) else operations[0] | {"blocks": rows}


def recipes_of(program, build):
    """By the pattern of each tensor that the program makes, the ways in which it makes it."""
    seen = [build(0).watch(program)]
    if any("times" in operation or "copies" not in operation for _, operation, _ in seen[0].values()):
        seen += [build(number).watch(program) for number in range(1, len(BUILDS))]
    symbols, recipes = [build(number).symbols for number in range(len(seen))], {}
    for key in seen[0]:
        if all(key in it for it in seen) and (recipe := _general([it[key] for it in seen], symbols)):
            recipes.setdefault(key[0], []).append(recipe)
    return recipes


def _changes_only(recipes):
    return {pattern: ways for pattern, ways in recipes.items() if ways != [{"copies": pattern}]}


def _sources(recipes):
    ways = [way for ways in recipes.values() for way in ways]
    return {way["copies"] for way in ways if "copies" in way} | {it[0] for way in ways for it in way.get("blocks", ())}


def _left_out(build):
    """The checkpoint's tensors that the last program dropped in some layer."""
    kept = np.zeros(len(build.tags.names), bool)
    for values in build.outputs.values():
        if values.size and (found := build.tags.origins(values.ravel())):
            kept[np.searchsorted(build.tags.starts, found[1], "right") - 1] = True
    return {parsed(name).pattern for name, is_kept in zip(build.tags.names, kept, strict=True) if not is_kept}


def _first_that_works(program, builders):
    for options, build in builders.items():
        try:
            return recipes_of(program, build), options
        except (Exception, SystemExit):
            continue
    return None, None


def row_of(class_name, llama_cpp):
    tiny.converter_classes(llama_cpp)  # this puts the converter's own `gguf` first
    import gguf
    import transformers

    programs = {
        "gguf": partial(_converted, llama_cpp, "TEXT"),
        "projector": partial(_converted, llama_cpp, "MMPROJ"),
        "mlx": partial(tiny.as_mlx_stores, class_name),
        "loaded": partial(tiny.as_transformers_loads, class_name),
    }
    for target, kind in (("gguf", "TEXT"), ("projector", "MMPROJ")):
        if class_name not in tiny.converter_classes(llama_cpp, kind):
            del programs[target]
    row = {"model_type": getattr(transformers, class_name).config_class.model_type}
    with tempfile.TemporaryDirectory() as scratch:
        builders = {it: cache(partial(Build, class_name, it, scratch)) for it in tiny.EVERY_OPTION}
        for target, program in programs.items():
            recipes, options = _first_that_works(program, builders)
            if recipes is None:
                continue
            first = builders[options](0)
            row.setdefault("built_with", {})[target] = list(options)
            row[target] = recipes if target in ("gguf", "projector") else _changes_only(recipes)
            if target == "gguf":
                architecture = tiny.converter_for(llama_cpp, first.folder).model_arch
                row["architecture"] = gguf.MODEL_ARCH_NAMES[architecture]
                row["sometimes_dropped"] = sorted(_sources(recipes) & _left_out(first))
            if target == "loaded":
                roots = {root_of(name.rpartition(".")[0]) for name in first.outputs if LAYER in parsed(name).pattern}
                row["loaded_roots"] = sorted(roots)
    return {key: part for key, part in row.items() if part != []}


def main(llama_cpp, target=TABLE):
    names = tiny.shared_classes(llama_cpp)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rows = dict(zip(names, pool.map(partial(row_of, llama_cpp=llama_cpp), names), strict=True))
    # For a folder or a GGUF that names no class: the plainest class that writes text.
    ranked = sorted(rows, key=lambda name: ("gguf" in rows[name], "For" in name and "LM" in name, -len(name)))
    rows["*"] = {key: {rows[it][key]: it for it in ranked if key in rows[it]} for key in ("model_type", "architecture")}
    lines = (f"{name}\t{json.dumps(rows[name], separators=(',', ':'), sort_keys=True)}\n" for name in sorted(rows))
    target.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
