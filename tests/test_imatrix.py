"""Importance matrices collected here, and the formats that are made with them."""

import gguf
import numpy as np
import pytest
from tiny_models import write_model

from ggufprobe import EngineError, InputError, Step, compare
from ggufprobe.base.progress import silent
from ggufprobe.engine import quantizer
from ggufprobe.engine.worker import Worker
from ggufprobe.examples.builtin import default_text
from ggufprobe.jobs.quantizing.importance import obtain_imatrix, read_request
from ggufprobe.jobs.quantizing.reference import Reference, one_model, one_setting
from ggufprobe.quantize.calibration import read_calibration, require_unseen, tokenized
from ggufprobe.quantize.imatrix import read_collected
from ggufprobe.running.workers import Workers


def collect(path, calibration, progress=silent):
    file, request = one_model(path, silent), read_request(None, calibration, None)
    text = tokenized(request.text, file)
    with Workers() as workers:
        reference = Reference(file, one_setting({"threads": 1}), workers, silent, force=False)
        return obtain_imatrix(request, reference, text, progress)[0], text


def test_it_is_the_mean_square_of_each_input_column_and_goes_on_after_an_interruption(tiny, calibration):
    def stop_at_the_second_chunk(event):
        if event.fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collect(tiny.F16, calibration, stop_at_the_second_chunk)
    steps: list[Step] = []
    found, text = collect(tiny.F16, calibration, steps.append)
    assert len(steps) == len(text.chunks()) - 1 > 0

    table = next(each for each in gguf.GGUFReader(tiny.F16).tensors if each.name == "token_embd.weight").data
    squares = table[np.concatenate(text.chunks())].astype(float) ** 2
    normed = squares / (squares.mean(axis=1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(found.values["blk.0.attn_q.weight"], normed.mean(axis=0), rtol=1e-3)
    sums = read_collected(found.path).sums
    assert {each.counts.item() for each in sums.values()} == {512 * len(text.chunks())}
    assert len(sums) == 14 and "output.weight" not in sums


def test_each_expert_has_the_inputs_that_were_routed_to_it(tmp_path, calibration):
    found, text = collect(write_model(tmp_path / "experts.gguf", experts=4), calibration)
    sums = read_collected(found.path).sums
    router, gate, down = (sums[f"blk.1.ffn_{name}.weight"] for name in ["gate_inp", "gate_exps", "down_exps"])
    assert gate.squares.shape == down.squares.shape == (4, 256)
    assert gate.counts.tolist() == down.counts.tolist() and gate.counts.sum() == 2 * 512 * len(text.chunks())
    np.testing.assert_allclose(gate.squares.sum(axis=0), 2 * router.squares[0], rtol=1e-3)


def test_formats_say_whether_they_have_one_and_never_replace_a_file(tiny, tmp_path, calibration):
    out, saved = tmp_path / "made" / "here", tmp_path / "saved.gguf"
    options = {"formats": "Q3_K_M", "out": out, "only": "kld", "tokens": 500, "threads": 1}
    plain = compare(tiny.F16, **options)
    guided = compare(tiny.F16, imatrix="auto", calibration=calibration, save_imatrix=saved, **options)
    assert sorted(path.name for path in out.iterdir()) == ["tiny-Q3_K_M.gguf", "tiny-imat-Q3_K_M.gguf"]
    assert (plain.models[1].file.imatrix, guided.models[1].file.imatrix) == (None, "imatrix.gguf")
    assert "no importance matrix" in " ".join(plain.notes) and calibration.name in " ".join(guided.notes)
    assert plain.models[1].quality.kld.mean.value != guided.models[1].quality.kld.mean.value
    assert {"imatrix.datasets", "imatrix.chunk_count", "imatrix.chunk_size"} < set(gguf.GGUFReader(saved).fields)

    made = out / "tiny-imat-Q3_K_M.gguf"
    changed = made.stat().st_mtime_ns
    assert compare(tiny.F16, imatrix=saved, **options).models[1].quality.reused and made.stat().st_mtime_ns == changed
    made.write_bytes(b"mine")
    with pytest.raises(InputError, match="exists, and was not made from this reference"):
        compare(tiny.F16, imatrix=saved, **options)
    assert made.read_bytes() == b"mine"
    with pytest.raises(InputError, match="is not an importance matrix of wide"):
        compare(write_model(tmp_path / "wide.gguf", width=512, layers=1), imatrix=saved, **options)


def test_the_calibration_text_is_never_the_scored_one(tiny, tmp_path):
    built_in = read_calibration(None)
    words = " ".join(piece if isinstance(piece, str) else " ".join(piece) for piece in built_in.pieces).split()
    scored = " ".join(default_text().split())
    assert not [at for at in range(0, len(words) - 8, 2) if " ".join(words[at : at + 8]) in scored]
    require_unseen(built_in, scored)

    (part := tmp_path / "part.txt").write_text(default_text()[20_000:30_000].replace("\n", "\r\n"), encoding="utf-8")
    with pytest.raises(InputError, match=r"overlaps the calibration text \(part.txt\)"):
        compare(tiny.F16, formats="Q4_0", imatrix="auto", calibration=part)


def test_the_built_in_text_holds_chats_in_the_models_format(tiny):
    text = tokenized(read_calibration(None), one_model(tiny.F16, silent))
    assert sum(piece[-1:] == [2] or text.bos in piece for piece in text.pieces) >= 3  # </s>, and the template's <s>
    assert {len(window) for window in text.windows()} == {129}  # 128 are read, and the last is a target


def test_a_quantizers_error_gives_its_reason(tiny, tmp_path):
    order = quantizer.Order("IQ3_XXS")
    with Worker() as worker, pytest.raises(EngineError, match=r"cannot make IQ3_XXS: .*requires an imatrix") as raised:
        worker.run(quantizer.quantize, tiny.F16, tmp_path / "made.gguf", order, None, 1)
    assert "==" not in str(raised.value)
