"""Writes tokcheck/knowledge/config_defaults.tsv from the installed transformers 5."""

import inspect
import json
import re
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "tokcheck" / "knowledge" / "config_defaults.tsv"
_READ = re.compile(r"config\.(?:get\(\s*\")?(\w+)|(?:getattr|hasattr)\(\s*[\w.]*config,\s*\"(\w+)\"")
_POPPED = re.compile(r"kwargs\.(?:pop|get)\(\s*\"(\w+)\"")


def row_of(model_type):
    """None for a class that has no defaults, such as one that only joins two other configs."""
    from transformers import CONFIG_MAPPING, PreTrainedConfig

    try:
        kind = CONFIG_MAPPING[model_type]
        config = kind()
    except Exception:
        return None
    common = PreTrainedConfig().to_dict()
    nested = {key: type(it).model_type for key, it in vars(config).items() if isinstance(it, PreTrainedConfig)}
    values = {
        key: value
        for key, value in json.loads(config.to_json_string(use_diff=False)).items()
        if key not in nested and key not in ("model_type", "id2label", "label2id") and common.get(key, ...) != value
    }
    stated = {name: it.default for name, it in inspect.signature(kind.__init__).parameters.items()}
    source = Path(inspect.getfile(kind))
    code = "".join(file.read_text("utf-8") for file in source.parent.glob("modeling_*.py"))
    read = {one or other for one, other in _READ.findall(code)} | set(_POPPED.findall(source.read_text("utf-8")))
    row = {
        "defaults": values,
        "derived": sorted(key for key, value in values.items() if value is not None and stated.get(key) is None),
        "aliases": kind.attribute_map,
        "nested": nested,
        "also_read": sorted(read - set(values) - set(nested) - set(dir(PreTrainedConfig))),
    }
    return {name: part for name, part in row.items() if part}


def main(target=TABLE):
    from transformers import CONFIG_MAPPING

    rows = {name: row_of(name) for name in sorted(CONFIG_MAPPING.keys())}
    lines = (f"{name}\t{json.dumps(row, separators=(',', ':'), sort_keys=True)}\n" for name, row in rows.items() if row)
    target.write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
