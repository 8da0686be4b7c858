"""What a file is, decided from its header and never from its name."""

from typing import Any

from ggufprobe.header.reader import Tensor
from ggufprobe.records.contents import Kind

# These go with a model, or are none. The engine cannot even size them alone.
COMPANIONS: frozenset[Kind] = frozenset({"draft", "projector", "adapter", "imatrix", "vocabulary", "other"})

_ONLY_SIZED = "Speed and quality are measured on models that predict the next token; `ggufprobe fit` sizes this one."
REMEDIES: dict[Kind, str] = {
    "draft": "It guesses tokens for another model, and cannot run alone. Give the model that it came with.",
    "projector": "It cannot run alone. Give the language model that it came with.",
    "adapter": "It changes another model, and cannot run alone. Give its base model, and this file as --lora.",
    "imatrix": "An imatrix guides quantizing. Give a model.",
    "vocabulary": "Give a full model.",
    "other": "Its kind is 'other': it names no architecture, or holds no tensors. Give a model made for llama.cpp.",
    "embedding": _ONLY_SIZED,
    "reranker": _ONLY_SIZED,
    "encoder": _ONLY_SIZED,
    "encoder-decoder": "Speed and quality are measured on decoder-only language models. Give one of those.",
    "diffusion": "Speed and quality are measured on models that predict the next token. Give one of those.",
    "speech": _ONLY_SIZED,
}

_ARCHITECTURES: dict[Kind, str] = {
    "projector": "clip",
    "adapter": "controlvector",
    "draft": "eagle3 dflash gemma4-assistant",
    "embedding": "gemma-embedding gemma-embedding2 llama-embed",
    "reranker": "clef vllm-decision2",
    "encoder": "t5encoder",
    "encoder-decoder": "t5",
    # llama.cpp's text models, and then the image and video models that other programs keep in GGUF files.
    "diffusion": "dream llada llada-moe rnd1 flux sd1 sd3 sdxl aura ltxv hyvid wan hidream cosmos lumina2 qwen_image",
    "speech": "wavtokenizer-dec kokoro tiny-voca pockettts",
}
_BY_ARCHITECTURE = {name: kind for kind, names in _ARCHITECTURES.items() for name in names.split()}
# llama.h's numbers. 0 is no pooling, and -1, which is stored as 4294967295, is unspecified.
_POOLED, _RANKED = (1, 2, 3), 4

_OLLAMA_ARCHITECTURES = "gptoss qwen25vl mllama deepseekocr glmocr glm4moelite nemotron_h_omni olmo3"
_PROJECTOR_PREFIXES = ("v.", "a.", "mm.")


def kind_of(metadata: dict[str, Any], tensors: list[Tensor], *, all_shards: bool) -> Kind:
    stated, architecture = metadata.get("general.type"), metadata.get("general.architecture")
    if stated == "imatrix" or "imatrix.chunk_count" in metadata:
        return "imatrix"
    if stated == "adapter" or "adapter.type" in metadata:
        return "adapter"
    if stated in ("mmproj", "projector"):
        return "projector"
    if not (isinstance(architecture, str) and architecture):
        architecture = ""
    if all_shards and not (tensors and architecture):
        has_tokens = "tokenizer.ggml.tokens" in metadata or f"{architecture}.vocab_size" in metadata
        return "vocabulary" if has_tokens and not tensors else "other"
    if architecture in _BY_ARCHITECTURE:
        return _BY_ARCHITECTURE[architecture]
    names = {tensor.name for tensor in tensors}
    pooling = metadata.get(f"{architecture}.pooling_type")
    reads_both_ways = metadata.get(f"{architecture}.attention.causal") is False or "bert" in architecture
    if pooling == _RANKED or (reads_both_ways and names & {"cls.weight", "cls.output.weight"}):
        return "reranker"
    if pooling in _POOLED:
        return "embedding"
    if reads_both_ways:
        return "encoder"
    return "draft" if all_shards and _is_only_mtp(metadata, architecture, names) else "model"


def _is_only_mtp(metadata: dict[str, Any], architecture: str, names: set[str]) -> bool:
    """The MTP layers are the last, and a file that holds only them keeps their numbers."""
    layers, mtp = (metadata.get(f"{architecture}.{key}") for key in ("block_count", "nextn_predict_layers"))
    return bool(mtp) and (mtp == layers or not any(name.startswith("blk.0.") for name in names))


def only_for_ollama(architecture: str | None, tensors: list[Tensor]) -> str | None:
    """Why stock llama.cpp cannot load a model, if it has the marks of Ollama's own converter."""
    if architecture in _OLLAMA_ARCHITECTURES.split():
        return f"{architecture} is Ollama's own name for the architecture"
    if any(tensor.name.startswith(_PROJECTOR_PREFIXES) for tensor in tensors):
        return "its vision or audio tensors are inside the model, and not in a projector file"
    if any(tensor.name.startswith("mtp.") for tensor in tensors):
        return "its MTP tensors have Ollama's own names"
    return None
