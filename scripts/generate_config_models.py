"""Writes tokcheck/knowledge/config_models.tsv by building every model type of the installed transformers 5.

The models are built on torch's meta device, so they take no memory. Run it with the conformance environment's Python.
"""

import copy
import importlib
import inspect
import itertools
import json
import warnings
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "tokcheck" / "knowledge" / "config_models.tsv"
# Each vocabulary size grows by one of these. No two sums of them are equal, so a table's growth names its keys.
_STEPS = [1009 + 7 * 3**place for place in range(12)]
_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
_TEXT_TASKS = ("CAUSAL_LM", "SEQ_TO_SEQ_CAUSAL_LM", "IMAGE_TEXT_TO_TEXT", "MULTIMODAL_LM")
_SOUND_TASKS = ("TEXT_TO_WAVEFORM", "TEXT_TO_SPECTROGRAM")


def classes_of(kind):
    """The model classes that read this config class. Those that generate come first, and then the plainest."""
    from transformers import PreTrainedModel

    found, package = set(), kind.__module__.rpartition(".")[0]
    for file in Path(inspect.getfile(kind)).parent.glob("modeling_*.py"):
        try:
            module = importlib.import_module(f"{package}.{file.stem}")
        except ImportError:  # it needs a library that is not installed
            continue
        classes = (it for it in vars(module).values() if inspect.isclass(it) and issubclass(it, PreTrainedModel))
        found.update(it for it in classes if it.config_class is kind and "pretrainedmodel" not in it.__name__.lower())
    known = classes_for("")
    return sorted(found, key=lambda it: (not generates(it), it.__name__ not in known, len(it.__name__), it.__name__))


def generates(model_class):
    return hasattr(model_class, "generate")


def classes_for(*tasks):
    """The names of the classes that the auto classes choose for these tasks. The empty task is `AutoModel`."""
    from transformers.models.auto import modeling_auto

    tables = (
        getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES" if task else "MODEL_MAPPING_NAMES") for task in tasks
    )
    entries = (entry for table in tables for entry in table.values())
    return {name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)}


def has_sound_decoder(kind):
    """Whether the processor turns the model's output into sound. Dia is listed for no task that says so."""
    files = Path(inspect.getfile(kind)).parent.glob("processing_*.py")
    return any("audio_tokenizer_class =" in file.read_text("utf-8") for file in files)


def build(model_class, config):
    import torch

    with torch.device("meta"):
        return model_class(config)


def vocabulary_sizes(settings, prefix=""):
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from vocabulary_sizes(value, f"{prefix}{key}.")
        elif "vocab" in str(key) and "size" in key and type(value) is int:
            yield prefix + key, value


def tables_in(model):
    """The rows of each embedding. One that holds another, for the ids past its own, has the rows of both."""
    import torch

    def is_table(module):
        return isinstance(module, torch.nn.Embedding) or type(module).__name__ == "QuantEmbedding"

    return {
        name: sum(part.weight.shape[0] for part in module.modules() if is_table(part))
        for name, module in model.named_modules()
        if is_table(module)
    }


def grown(config, steps):

    config = copy.deepcopy(config)
    for path, step in steps.items():
        *sections, key = path.split(".")
        section = config
        for name in sections:
            section = section[name] if isinstance(section, dict) else getattr(section, name)
        values = section if isinstance(section, dict) else vars(section)
        if key in values:
            values[key] += step
    return config


def input_table(model):
    """The name of the module that the model itself calls its input embedding."""
    try:
        table = model.get_input_embeddings()
    except (NotImplementedError, AttributeError):
        return None
    return next((name for name, module in model.named_modules() if module is table), None)


def text_embedding(model_class, config):
    """How the class sizes the table in which the tokenizer's ids are looked up. It is empty if there is none."""
    sizes = dict(vocabulary_sizes(config.to_dict()))
    steps = dict(zip(sizes, _STEPS, strict=False))
    model = build(model_class, config)
    before, after = tables_in(model), tables_in(build(model_class, grown(config, steps)))
    groups = [keys for length in (1, 2) for keys in itertools.combinations(steps, length)]
    by_growth = {sum(steps[key] for key in keys): keys for keys in groups}
    sized = {name: by_growth[after[name] - rows] for name, rows in before.items() if after[name] - rows in by_growth}
    # Such a table counts a text's segments, or the like.
    sized = {name: keys for name, keys in sized.items() if "type_vocab" not in keys[0]}
    if not sized:
        return {}
    # A model that writes sound may call the table of its sound codes the input, and size the text's by its own key.
    own = input_table(model)
    name = max(sized, key=lambda it: (sized[it][0].endswith("text_vocab_size"), it == own, before[it]))
    keys = sorted(sized[name], key=sizes.get, reverse=True)
    return {
        "module": name.rpartition(".")[2],
        "keys": keys,
        "extra": before[name] - sum(sizes[key] for key in keys),
        "reads_flat_key": reads_flat_key(type(config), keys[0]),
    }


def reads_flat_key(kind, path):
    """Whether the config class moves the key from the top level into its section, as for files of older releases."""
    key, size = path.rpartition(".")[2], 1_000_003
    try:
        return "." in path and dict(vocabulary_sizes(kind(**{key: size}).to_dict())).get(path) == size
    except Exception:
        return False


def integer_keys(kind):
    """The keys for which the config class refuses a number with a decimal point."""
    refused = set()
    for key, validators in getattr(kind, "__validators__", {}).items():
        if accepts(validators, 1) and not accepts(validators, 1.0):
            refused.add(key)
    return sorted(refused | {alias for alias, key in kind.attribute_map.items() if key in refused})


def accepts(validators, value):
    try:
        for validator in validators:
            validator(value)
    except (TypeError, ValueError):
        return False
    return True


def embedding_of(kind, classes):
    """None if no class can be built from the defaults."""
    try:
        config = kind()
    except Exception:  # it only joins other configs
        return None
    if classes and not any(vocabulary_sizes(config.to_dict())):
        return {}
    for model_class in classes[:3]:
        try:
            return text_embedding(model_class, config)
        except Exception:
            continue
    return None


def row_of(kind):
    from tokcheck.readers.claims import SIZE_KEYS

    classes = classes_of(kind)
    names = {it.__name__ for it in classes}
    sounding = names & classes_for(*_SOUND_TASKS) - classes_for(*_TEXT_TASKS)
    if has_sound_decoder(kind):
        sounding |= {it.__name__ for it in classes if generates(it)} - classes_for(*_TEXT_TASKS)
    embedding = embedding_of(kind, classes)
    row = {
        "classes": sorted(names),
        "writing_text": sorted({it.__name__ for it in classes if generates(it)} - sounding),
        "writing_sound": sorted(sounding),
        "integer_keys": [key for key in integer_keys(kind) if key in SIZE_KEYS or key in _ID_KEYS],
        "is_built": embedding is not None,
        "embedding": embedding,
    }
    return {name: part for name, part in row.items() if part}


def main(target=TABLE):
    from transformers import CONFIG_MAPPING, logging

    logging.set_verbosity(logging.CRITICAL)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        rows = {name: row_of(CONFIG_MAPPING[name]) for name in sorted(CONFIG_MAPPING.keys())}
    lines = (f"{name}\t{json.dumps(row, separators=(',', ':'), sort_keys=True)}\n" for name, row in rows.items())
    Path(target).write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    main()
