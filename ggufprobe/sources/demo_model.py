"""The demo's model: SmolLM2-Instruct, downloaded and written as an F16 GGUF. It converts no other family."""

import json
import math
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 (teaches NumPy the checkpoint's bfloat16)
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from ggufprobe.base import units
from ggufprobe.base.errors import InputError, ResourceError
from ggufprobe.base.folders import CACHE_REMEDY, atomically, cache_folder, writing
from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.sources.hub_files import download_to
from ggufprobe.sources.hub_names import HubName

_WEIGHT_BYTES = {"135M": 270_000_000, "360M": 724_000_000, "1.7B": 3_423_000_000}
SIZES = tuple(_WEIGHT_BYTES)

_WEIGHTS = "model.safetensors"
_SETTINGS = ("config.json", "tokenizer_config.json", "tokenizer.json")


def demo_file(size: str, progress: Progress) -> Path:
    """The model's F16 file in the cache folder. Only the first call needs the network."""
    if size not in SIZES:
        raise InputError(f"There is no demo model of size {size!r}. Choose one of {', '.join(SIZES)}.")
    name = f"SmolLM2-{size}-Instruct"
    target = cache_folder() / "demo" / f"{name}-F16.gguf"
    if target.is_file():
        return target
    checkpoint = target.with_name(f".{name}.download")
    with writing(target, CACHE_REMEDY):
        target.parent.mkdir(parents=True, exist_ok=True)
        progress(Step(f"Waiting for any other download of {name}"))
        with FileLock(target.with_name(f".{name}.lock")):
            if target.is_file():
                return target
            _check_space(checkpoint, _WEIGHT_BYTES[size])
            files = _download(f"HuggingFaceTB/{name}", checkpoint, progress)
            try:
                with atomically(target, CACHE_REMEDY) as partial:
                    _convert(files, partial, size, progress)
            except (SafetensorError, ValueError, KeyError) as error:
                shutil.rmtree(checkpoint, ignore_errors=True)
                raise ResourceError(f"The download of {name} is damaged ({error}). Run the demo again.") from error
            shutil.rmtree(checkpoint, ignore_errors=True)
    progress(Note(f"Wrote {target} ({units.size(target.stat().st_size)})."))
    return target


def _check_space(checkpoint: Path, weight_bytes: int) -> None:
    """The download and the converted file are on the disk together for a moment."""
    downloaded = sum(path.stat().st_size for path in checkpoint.glob("*/*"))
    needed = round(2.05 * weight_bytes) - min(downloaded, weight_bytes)
    free = shutil.disk_usage(checkpoint.parent).free
    if free < needed:
        raise ResourceError(
            f"The demo model needs {units.size(needed)} in {checkpoint.parent}, "
            f"which has {units.size(free)} free. {CACHE_REMEDY}"
        )


def _download(repository: str, folder: Path, progress: Progress) -> dict[str, Path]:
    """Not into the hub's cache, since the checkpoint is deleted once it is converted."""
    progress(Step(f"Looking up hf:{repository}"))
    hub = HubName(repository)
    return {name: download_to(folder, hub, name, CACHE_REMEDY, progress) for name in (*_SETTINGS, _WEIGHTS)}


def _convert(files: dict[str, Path], target: Path, size: str, progress: Progress) -> None:
    config, tokenizer_config, tokenizer = (json.loads(files[name].read_bytes()) for name in _SETTINGS)
    weights = files[_WEIGHTS]
    with safe_open(weights, "numpy") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118 (not a dict)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with closing(gguf.GGUFWriter(target, "llama")) as writer:
        _describe_model(writer, config, size)
        _describe_tokenizer(writer, tokenizer, tokenizer_config)
        for name, shape in shapes.items():
            dtype = _stored_type(len(shape))
            new_name = names[name.removesuffix(".weight")] + ".weight"
            writer.add_tensor_info(new_name, shape, dtype, math.prod(shape) * dtype.itemsize)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, name in enumerate(shapes):
            progress(Step("Converting the demo model to GGUF", done / len(shapes)))
            writer.write_tensor_data(_converted(weights, name, config))


def _stored_type(dimensions: int) -> np.dtype[Any]:
    """llama.cpp multiplies by the norms' weights in 32 bits."""
    return np.dtype(np.float32 if dimensions == 1 else np.float16)


def _converted(weights: Path, name: str, config: dict[str, Any]) -> NDArray[Any]:
    # Opened anew each time, so that the mapped pages of earlier tensors leave memory.
    with safe_open(weights, "numpy") as file:
        tensor: NDArray[Any] = file.get_tensor(name)
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # The checkpoint rotates row i of a head with row i + half. llama.cpp rotates neighbouring rows.
        half = _head_size(config) // 2
        rows = np.arange(len(tensor)).reshape(-1, 2, half).transpose(0, 2, 1)
        tensor = tensor[rows.ravel()]
    return tensor.astype(_stored_type(tensor.ndim))


def _head_size(config: dict[str, Any]) -> int:
    return int(config["hidden_size"] // config["num_attention_heads"])


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any], size: str) -> None:
    writer.add_name(f"SmolLM2 {size} Instruct")
    writer.add_size_label(size)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_vocab_size(config["vocab_size"])


def _describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(settings["chat_template"])
