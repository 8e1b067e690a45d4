import os

import gguf
import numpy as np
import pytest

from tests.compare.rules.weights.models import converted, random_weights, write_folder, write_gguf
from tests.sources.hub.server import REPO
from tests.support import FIXTURES, read_gguf, rewrite_gguf

NAME = f"hf://{REPO}"
GOOD, FAULTY = FIXTURES / "bpe.gguf", FIXTURES / "bpe-faulty.gguf"
JSON = ("--format", "json")


def rules(run):
    return [(finding["rule"], finding["severity"]) for finding in run.json["findings"]]


def paths(run):
    return [checked["path"] for checked in run.json["checked"]]


def write_huge(path):
    """Over 4 GB, nearly all of it a hole. Returns the size of the header."""
    tokens = read_gguf(GOOD)["tokenizer.ggml.tokens"]
    writer, width, layers = gguf.GGUFWriter(path, "llama"), 8192, 4
    for key, field in gguf.GGUFReader(GOOD).fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    shapes = {"token_embd": (len(tokens), width), "output": (len(tokens), width), "output_norm": (width,)}
    for layer in range(layers):
        for part in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_gate", "ffn_down"):
            shapes[f"blk.{layer}.{part}"] = (width, width)
    for name, shape in shapes.items():
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype("f4"), 4 * int(np.prod(shape)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    header = path.stat().st_size
    os.truncate(path, header + -header % 32 + sum(4 * int(np.prod(shape)) for shape in shapes.values()))
    return header


@pytest.mark.parametrize("faults", [[], ["no-listing"], ["hiccup"]])
def test_a_remote_reference_gives_the_findings_of_its_folder(hub, tokcheck, cli, faults):
    hub.publish(FIXTURES / "bpe")
    hub.faults.update(faults)
    remote = tokcheck("compare", REPO, FAULTY, *JSON)
    assert (remote.status, remote.err) == (1, "")
    assert rules(remote) == rules(cli("compare", FIXTURES / "bpe", FAULTY, *JSON))


def test_weights_are_compared_by_range_and_not_stored(hub, tokcheck, cli, tmp_path):
    weights = random_weights()
    write_folder(folder := tmp_path / "source", weights)
    write_gguf(model := tmp_path / "model.gguf", converted(weights, q=lambda matrix: matrix))
    hub.publish(folder)
    hub.publish({"model.gguf": model}, "acme/quants")
    hub.faults.add("expire")
    remote = tokcheck("compare", NAME, "hf://acme/quants", *JSON)
    assert ("qk-row-order", "error") in rules(remote)
    assert rules(remote) == rules(cli("compare", folder, model, *JSON))
    assert not [path for path in (tmp_path / "home").rglob("*") if path.suffix in (".gguf", ".safetensors")]


def test_a_huge_gguf_costs_little_more_than_its_header(hub, tokcheck, cli, tmp_path):
    header = write_huge(model := tmp_path / "huge.gguf")
    hub.publish({"huge.gguf": model})
    remote, local = tokcheck("check", f"{NAME}/huge.gguf", *JSON), cli("check", model, *JSON)
    assert model.stat().st_size > 4e9
    assert (rules(remote), len(remote.json["skipped"])) == (rules(local), len(local.json["skipped"]))
    assert header + 100_000 < hub.sent < header + 20e6
    assert sum("/resolve/" in path for _, _, path, _ in hub.requests) == 1


def test_the_token_goes_to_the_hub_and_not_to_its_storage(hub, tokcheck):
    hub.publish({**{path.name: path for path in (FIXTURES / "spm").iterdir()}, "m.gguf": FIXTURES / "spm.gguf"})
    hub.faults.add("gated")
    assert tokcheck("compare", NAME, f"{NAME}/m.gguf", HF_TOKEN="hf_invited").status == 0
    assert {token for *_, token in hub.storage_requests()} == {None}


def test_quants_are_chosen_by_a_whole_word(hub, tokcheck):
    names = ["m-BF16.gguf", "mmproj-F16.gguf", "model.f16.gguf", "m-UD-Q4_K_M.gguf", "m-Q4_K_M.gguf", "big/m-Q8_0.gguf"]
    hub.publish(dict.fromkeys(names, GOOD))
    run = tokcheck("check", f"{REPO}:F16", f"hf.co/{REPO}:q4_k_m", f"{NAME}:Q8_0", *JSON)
    assert paths(run) == [f"{NAME}/{name}" for name in ("model.f16.gguf", "m-Q4_K_M.gguf", "big/m-Q8_0.gguf")]


def test_a_quant_is_never_a_speculative_draft(hub, tokcheck, tmp_path):
    draft = rewrite_gguf(GOOD, tmp_path / "draft.gguf", {"general.architecture": "dflash"})
    named = {f"{prefix}-Q8_0.gguf": GOOD for prefix in ("mtp", "dflash", "eagle3", "dspark")}
    hub.publish({**named, "a-Q8_0.gguf": draft, "m-DFlash-Q4_K_M.gguf": draft, "the-model-mtp-Q8_0.gguf": GOOD})
    for tag in ("Q8_0", "latest"):
        assert paths(tokcheck("check", f"{NAME}:{tag}", *JSON)) == [f"{NAME}/the-model-mtp-Q8_0.gguf"]
    assert "no such quant" in tokcheck("check", f"{NAME}:Q4_K_M").err


def test_a_release_and_a_revision(hub, tokcheck):
    hub.publish({"a.gguf": GOOD, "b.gguf": FAULTY})
    hub.publish({"a.gguf": GOOD, "b.gguf": GOOD}, revision="refs/pr/3")
    run = tokcheck("compare", FIXTURES / "bpe", NAME, *JSON)
    assert (run.status, paths(run)) == (1, [f"{NAME}/a.gguf", f"{NAME}/b.gguf"])
    assert tokcheck("compare", FIXTURES / "bpe", f"{NAME}@refs/pr/3").status == 0


def test_the_shards_of_a_quant_are_found(hub, tokcheck, cli, tmp_path):
    (folder := tmp_path / "split").mkdir()
    write_gguf(folder / "m-F32.gguf", converted(random_weights()), split_max_tensors=8)
    shards = sorted(folder.iterdir())
    hub.publish({f"F32/{path.name}": path for path in shards})
    assert rules(tokcheck("check", f"{NAME}:F32", *JSON)) == rules(cli("check", shards[0], *JSON))
    assert len({path.rpartition("/")[2] for _, _, path, _ in hub.storage_requests()}) == len(shards) > 1


def test_a_commit_is_pinned_and_blobs_survive_pickling(hub, python):
    commit = hub.publish({"a.gguf": GOOD, "b.gguf": FAULTY})
    script = f"""
import pickle
from tokcheck.model.run import Run
from tokcheck.sources.names import open_source
open_source("{NAME}/a.gguf", run := Run())
blob = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(open_source("{NAME}", run))).open("b.gguf")))
data = open({str(FAULTY)!r}, "rb").read()
print(all(blob.read(at, size) == data[at : at + size] for at in range(0, 99999, 8191) for size in (0, 9, 70000)))
"""
    assert python("-c", script).out.strip() == "True"
    asked = [path for is_storage, _, path, _ in hub.requests if not is_storage and REPO in path]
    assert [path for path in asked if commit not in path] == [f"/api/models/{REPO}"]


def test_offline_mode_reads_the_cache(hub, tokcheck, python):
    hub.publish(FIXTURES / "bpe")
    hub.publish({"m-Q8_0.gguf": GOOD}, "acme/quants")
    assert "not in the Hub cache" in tokcheck("check", NAME, HF_HUB_OFFLINE="1").err
    assert not hub.requests
    python("-c", "import huggingface_hub as hub; hub.hf_hub_download('acme/quants', 'm-Q8_0.gguf')")
    hub.requests.clear()
    online = tokcheck("compare", NAME, "acme/quants:Q8_0")
    assert not hub.storage_requests()
    hub.requests.clear()
    assert tokcheck("compare", NAME, "acme/quants:Q8_0", HF_HUB_OFFLINE="1") == online
    assert (online.status, hub.requests) == (0, [])


def test_a_fix_is_planned_and_the_cache_is_never_written(hub, tokcheck, python, tmp_path):
    hub.publish({"m.gguf": FAULTY})
    python("-c", f"import huggingface_hub as hub; hub.hf_hub_download('{REPO}', 'm.gguf')")
    words = ("fix", f"{NAME}/m.gguf", "--from", FIXTURES / "bpe")
    assert tokcheck(*words, *JSON).json["edits"]
    refused = tokcheck(*words, "--in-place")
    assert refused.status == 2
    assert f"{NAME}/m.gguf" in refused.err
    assert next((tmp_path / "home").rglob("m.gguf")).read_bytes() == FAULTY.read_bytes()
