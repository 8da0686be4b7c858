import struct

import gguf
import numpy as np
import pytest
from gguf_files import F16, LLAMA, PAIR, Q8_0, Stored, gguf_bytes, holding, put, write, write_shards

from ggufprobe.base.errors import InputError
from ggufprobe.memory.standin import write_retyped, write_standin
from ggufprobe.quantize.imatrix import read_imatrix
from ggufprobe.sources.locate import open_models


def test_a_standin_for_a_cut_split_file_is_whole(tmp_path):
    paths = write_shards(tmp_path / "in", [PAIR[:1], PAIR[1:]])
    whole = [path.read_bytes() for path in paths]
    put(paths[1], whole[1][:500])
    first = write_standin(open_models(paths[0], download=False)[0], tmp_path)
    assert [path.read_bytes() for path in open_models(first, download=False)[0].paths] == whole


def test_a_retyped_file_is_laid_out_as_the_quantizer_does_it(tmp_path):
    late, early = Stored("blk.10.w", (32, 3, 1), F16), Stored("blk.2.w", (32, 3), F16)
    keys = [("general.file_type", 1), *LLAMA, ("tokens", ["a\0b", "c"])]
    paths = write_shards(tmp_path, [[late, early], [Stored("output", (5,))]], keys)
    write_retyped(open_models(paths[0], download=False)[0], {late.name: "q8_0"}, "Q8_0", tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_bytes() == gguf_bytes(
        [
            *LLAMA,
            ("tokens", ["a", "c"]),
            ("general.quantization_version", gguf.GGML_QUANT_VERSION),
            ("general.file_type", 7),
        ],
        [Stored("output", (5,)), early, Stored(late.name, (32, 3), Q8_0)],
    )


def test_importance_is_divided_by_its_counts(tmp_path):
    tensors = [holding("w.in_sum2", [[2, 4], [9, 9]]), holding("w.counts", [[2], [0]])]
    found = read_imatrix(write(tmp_path / "i.gguf", [("general.type", "imatrix")], tensors))
    assert {name: values.tolist() for name, values in found.items()} == {"w": [1, 2, 1, 1]}
    legacy = struct.pack("<ii1sii2f", 1, 1, b"w", 4, 2, 2, 8)
    values = read_imatrix(put(tmp_path / "i.dat", legacy))["w"]
    assert (values.tolist(), values.dtype) == ([0.5, 2], np.float32)
    for content in legacy[:-1], b"", b"some text, long enough", gguf_bytes():
        with pytest.raises(InputError, match="not a usable importance matrix"):
            read_imatrix(put(tmp_path / "bad", content))
