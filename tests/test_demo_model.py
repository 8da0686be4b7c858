import errno
import json
import os
import shutil
from types import SimpleNamespace

import gguf
import ml_dtypes
import numpy as np
import pytest
from file_server import serving_hub
from safetensors.numpy import save_file

from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.folders import cache_folder
from ggufprobe.base.progress import Note, silent
from ggufprobe.sources.demo_model import demo_file

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "a", "b", "ab"]
NUMBERED_ROWS = np.arange(8.0).repeat(8).reshape(8, 8)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A stand-in for the hub, with a tiny checkpoint."""
    folder = tmp_path / "checkpoint"
    folder.mkdir()
    config = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8, "vocab_size": len(TOKENS)}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 64}
    settings = {"unk_token": TOKENS[0], "bos_token": TOKENS[1], "eos_token": TOKENS[2], "pad_token": TOKENS[2]}
    documents = {
        "config": {**config, "rms_norm_eps": 1e-5, "rope_theta": 100_000},
        "tokenizer_config": {**settings, "chat_template": "{{ messages }}"},
        "tokenizer": {
            "model": {"vocab": {token: TOKENS.index(token) for token in sorted(TOKENS)}, "merges": ["a b"]},
            "added_tokens": [{"content": token, "special": True} for token in TOKENS[:3]],
        },
    }
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    tensors = {
        "model.embed_tokens.weight": NUMBERED_ROWS[:6] / 4,
        "model.norm.weight": np.ones(8),
        "model.layers.0.self_attn.q_proj.weight": NUMBERED_ROWS,
        "model.layers.0.self_attn.k_proj.weight": NUMBERED_ROWS[:4],
        "model.layers.0.self_attn.v_proj.weight": NUMBERED_ROWS[:4],
    }
    save_file({name: rows.astype(ml_dtypes.bfloat16) for name, rows in tensors.items()}, folder / "model.safetensors")

    with serving_hub(monkeypatch, tmp_path / "hub") as hub:
        hub.repos[REPO] = {path.name: path.read_bytes() for path in folder.iterdir()}
        yield hub


def failing(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_conversion(hub, capfd):
    events = []
    path = demo_file("135M", events.append)
    assert path == cache_folder() / "demo" / "SmolLM2-135M-Instruct-F16.gguf"
    reader = gguf.GGUFReader(path)
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    assert tensors["token_embd.weight"].dtype == np.float16
    assert tensors["output_norm.weight"].dtype == np.float32
    assert np.array_equal(tensors["token_embd.weight"], NUMBERED_ROWS[:6] / 4)
    assert tensors["blk.0.attn_q.weight"][:, 0].tolist() == [0, 2, 1, 3, 4, 6, 5, 7]
    assert tensors["blk.0.attn_k.weight"][:, 0].tolist() == [0, 2, 1, 3]
    assert tensors["blk.0.attn_v.weight"][:, 0].tolist() == [0, 1, 2, 3]
    assert reader.fields["tokenizer.ggml.tokens"].contents() == TOKENS
    assert reader.fields["tokenizer.ggml.token_type"].contents() == [3, 3, 3, 1, 1, 1]
    assert reader.fields["tokenizer.chat_template"].contents() == "{{ messages }}"
    assert not list(path.parent.rglob("*.safetensors"))
    assert ("Downloading model.safetensors", 1, None) in events
    assert isinstance(events[-1], Note)
    assert capfd.readouterr() == ("", "")


def test_only_the_first_run_needs_the_network(hub):
    path = demo_file("135M", silent)
    hub.status = 503
    assert demo_file("135M", silent) == path
    with pytest.raises(ResourceError, match=r"HTTP 503.*Try again"):
        demo_file("360M", silent)


def test_too_little_space_is_found_before_the_download(hub, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=300_000_000))
    with pytest.raises(ResourceError, match=r"300 MB free.*GGUFPROBE_CACHE"):
        demo_file("135M", silent)


@pytest.mark.parametrize(("owner", "name"), [(os, "fsync"), (gguf.GGUFWriter, "write_tensor_data")])
def test_a_disk_that_fills_leaves_no_model(hub, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, failing(OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(ResourceError, match=r"No space left.*Free some space"):
        demo_file("135M", silent)
    assert not list(cache_folder().rglob("*F16.gguf*"))


def test_a_cache_that_cannot_be_written(hub):
    cache_folder().write_text("a file in the folder's place")
    with pytest.raises(ResourceError, match="GGUFPROBE_CACHE"):
        demo_file("135M", silent)


def test_a_damaged_download_is_discarded(hub):
    hub.repos[REPO]["model.safetensors"] = b"cut"
    with pytest.raises(ResourceError, match="damaged"):
        demo_file("135M", silent)
    assert not list(cache_folder().rglob("*.safetensors"))


def test_an_unknown_size():
    with pytest.raises(InputError, match="135M, 360M"):
        demo_file("7B", silent)
