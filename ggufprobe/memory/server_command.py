"""The llama-server line that runs a model as it was placed."""

import re
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from ggufprobe.base.folders import expanded
from ggufprobe.base.shell import quoted, quoted_path, quoted_paths
from ggufprobe.engine.flags import tensor_overrides
from ggufprobe.header.model_file import ModelFile
from ggufprobe.records.contents import Kind
from ggufprobe.records.settings import FLAGS, Settings

# The servers' devices must exist before a flag names them, and -ot's rules go before those of -ncmoe.
_FIRST = ["rpc", "override_tensor"]
# The kinds of file that llama-server runs, and the flags without which it refuses their requests.
SERVED_WITH: dict[Kind, list[str]] = {
    "model": [],
    "embedding": ["--embeddings"],
    "reranker": ["--reranking"],
}


def server_command(file: ModelFile, settings: Settings, *, has_gpu: bool, projector: ModelFile | None = None) -> str:
    """One line to paste. Without `has_gpu` it leaves `-ngl` to a llama-server that may have one.

    It loads a projector only if one is given, since the placement must have left room for it.
    """
    return " ".join(["llama-server", *_files(file, projector), *_flags(file, settings, has_gpu)])


def server_flags(file: ModelFile, settings: Settings, *, has_gpu: bool) -> str:
    """The part of the line that decides the memory."""
    return " ".join(_flags(file, replace(settings, threads=None), has_gpu))


def _files(file: ModelFile, projector: ModelFile | None) -> list[str]:
    if not (file.hub_repo and file.hub_file):
        model = _fetched(file, "-m", "-mu")
    else:
        model = f"-hf {quoted(file.hub)}" if file.hub else f"-hf {quoted(file.hub_repo)} -hff {quoted(file.hub_file)}"
        if projector is file.projector and not file.projector_error:  # -hf brings the repository's own
            return [model]
        if projector is None:
            return [model, "--no-mmproj"]
    return [model, _fetched(projector, "--mmproj", "--mmproj-url")] if projector else [model]


def _fetched(file: ModelFile, path_flag: str, url_flag: str) -> str:
    if file.path:
        return f"{path_flag} {quoted_path(file.path)}"
    if file.hub_repo and file.hub_file:
        from huggingface_hub import hf_hub_url

        return f"{url_flag} {quoted(hf_hub_url(file.hub_repo, file.hub_file))}"
    if file.source_name.lower().startswith(("http://", "https://")):
        return f"{url_flag} {quoted(file.source_name)}"
    # llama.cpp cannot fetch it, so this is its name once it has been downloaded.
    return f"{path_flag} {quoted_path(Path(file.shards[0].source.name))}"


def _flags(file: ModelFile, settings: Settings, has_gpu: bool) -> list[str]:
    plain = Settings()
    changed = {name for name in FLAGS if getattr(settings, name) != getattr(plain, name)}
    changed.add("parallel")  # llama-server's own default is several slots
    if not has_gpu:
        changed.discard("gpu_layers")
    names = [name for name in dict.fromkeys([*_FIRST, *FLAGS]) if name in changed]
    flags = [f"{FLAGS[name]} {value}" for name in names if (value := _value(file, settings, name))]
    if not settings.mmap:
        flags.append("--load-mode none")
    if not settings.repack:
        flags.append("--no-repack")
    return flags + SERVED_WITH[file.kind]


def _value(file: ModelFile, settings: Settings, name: str) -> str | None:
    value = getattr(settings, name)
    if name == "override_tensor":
        rules = _overrides(file, settings)
        return quoted(rules) if rules else None
    if name == "devices":
        return quoted(value.replace("/", ","))
    if name == "lora":
        return quoted_paths([expanded(each) for each in value])
    return quoted(str(value))


def _overrides(file: ModelFile, settings: Settings) -> str:
    """llama-server cuts `-ot` at every comma and at a rule's first `=`, even inside a pattern."""
    rules = []
    for pattern, buffer in tensor_overrides(replace(settings, cpu_moe=0)):
        patterns = _by_name(file, pattern) if re.search("[,=]", pattern) else [pattern]
        rules += [f"{each}={buffer}" for each in patterns]
    return ",".join(rules)


def _by_name(file: ModelFile, pattern: str) -> list[str]:
    """Patterns that list the tensors which `pattern` matches."""
    layers_of_part: dict[str, list[str]] = defaultdict(list)
    patterns = []
    for name in (tensor.name for tensor in file.tensors if re.search(pattern, tensor.name)):
        if found := re.fullmatch(r"blk\.([0-9]+)\.(.*)", name):
            layers_of_part[re.escape(found[2])].append(found[1])
        else:
            patterns.append(f"^{re.escape(name)}$")
    parts_of_layers: dict[str, list[str]] = defaultdict(list)
    for part, layers in layers_of_part.items():
        parts_of_layers["|".join(layers)].append(part)
    return patterns + [rf"^blk\.({layers})\.({'|'.join(parts)})$" for layers, parts in parts_of_layers.items()]
