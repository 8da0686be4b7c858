"""Names the things that people mistake for a GGUF file."""

import re

from ggufprobe.base.errors import InputError


class NotAModel(InputError):
    """A file that has a model's name, and lies beside models without being one."""


_APPLE_DOUBLE = b"\x00\x05\x16\x07"
_AGAIN = "Download it again."
_CONVERT = "Get a GGUF version of the model, or make one with llama.cpp's convert_hf_to_gguf.py."
_UNPACK = "Unpack it, and give the GGUF file inside."
_LINK = "Download the file itself: on Hugging Face, the link has /resolve/ in it, not /blob/."
_OLD = "llama.cpp no longer reads it: get a GGUF version of the model."

_SIGNATURES = [
    (rb"\Z", "is empty", _AGAIN),
    (rb"G(?:GU?)?\Z", "is truncated after its first bytes", _AGAIN),
    (rb"version https://git-lfs", "is a Git LFS pointer, not the model", "Run `git lfs pull` in its repository."),
    (rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|head|body|!--|meta|script)", "is a web page (HTML)", _LINK),
    (rb"\s*<\?xml", "is XML, probably a server's error message", _LINK),
    (rb"lmgg|ggml|fmgg|ggmf|tjgg|ggjt|algg|ggla", "is in an old GGML format (GGML, GGMF, GGJT or GGLA)", _OLD),
    (rb'....\0\0\0\0\s*\{\s*"', "is a safetensors file", _CONVERT),
    (rb"PK\x03\x04.*(?:data\.pkl|/\.format_version)|\x80[\x02-\x05]", "is a PyTorch checkpoint (pickle)", _CONVERT),
    (rb"PK\x03\x04", "is a ZIP archive", _UNPACK),
    (rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd|BZh|7z\xbc\xaf|Rar!", "is a compressed archive", _UNPACK),
    (rb".{257}ustar", "is a tar archive", _UNPACK),
    (rb"\x89HDF", "is an HDF5 (Keras) file", _CONVERT),
    (rb"\x93NUMPY", "is a NumPy array", _CONVERT),
    (rb"....(?:TFL3|ET[0-9][0-9])", "is a TensorFlow Lite or ExecuTorch model", _CONVERT),
    (rb"\x08[\x03-\x0f][\x12\x3a]", "looks like an ONNX model", _CONVERT),
    (rb"MZqFpD|jartsr", "is a llamafile", "Unpack it with `unzip`, and give the GGUF file inside."),
    (rb"\x7fELF|MZ|\xcf\xfa\xed\xfe", "is a program", "Give the path of a model."),
    (
        rb"..\0\0.\0\0\0(?:blk\.|output\.|token_embd)",
        "is an importance matrix in the legacy .dat format",
        "Convert it with `llama-imatrix --in-file OLD -o NEW.gguf`.",
    ),
    (rb"\0{16}", "starts with zeros, as an unfinished download does", "Let the download finish, or start it again."),
    (rb'\s*[\[{]\s*["{]', "is JSON, such as a configuration or a server's error message", "Give the .gguf file."),
    (rb"[\t\r\n -~]+\Z", "is text, perhaps a server's error message", "Read it, and download the model again."),
]


def require_gguf(name: str, start: bytes) -> None:
    """`start` is the file's first 512 bytes."""
    if start.startswith(b"GGUF"):
        return
    if start.startswith(_APPLE_DOUBLE):
        raise NotAModel(f"{name} holds only macOS's attributes of another file. Give the file without `._` in front.")
    for pattern, verdict, remedy in _SIGNATURES:
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{name} {verdict}. {remedy}")
    raise InputError(f"{name} is not a GGUF file: it starts with the bytes {start[:4].hex(' ')}. Give a .gguf file.")
