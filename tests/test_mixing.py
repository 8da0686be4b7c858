"""`sensitivity` and `mix`."""

import itertools
import re

import gguf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import write_model

from ggufprobe import InputError, ResourceError, Step, fit, mix, read_record, save, sensitivity, to_text
from ggufprobe.base.progress import silent
from ggufprobe.engine import quantizer
from ggufprobe.engine.batching import Passage
from ggufprobe.engine.model import Model
from ggufprobe.engine.sampled_odds import sample_odds, score_against
from ggufprobe.jobs.quantizing import probing
from ggufprobe.jobs.quantizing.outcome import recommend
from ggufprobe.jobs.quantizing.reference import one_model
from ggufprobe.parts.windows import WINDOWINGS
from ggufprobe.quantize.allocation import Option, allocate
from ggufprobe.quantize.calibration import read_calibration, tokenized
from ggufprobe.quantize.groups import groupings
from ggufprobe.quantize.layouts import KINDS, SHORT_BLOCK_TYPES, overrides
from ggufprobe.quantize.prober import Change, Prober, window_means
from ggufprobe.records.quality import Kld, Quality
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(probing, "MOST_WINDOWS", 4)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """A mixture of experts in which the last attention output is so small that its layer's attention is idle."""
    path = write_model(tmp_path_factory.mktemp("uneven") / "uneven-F16.gguf", experts=4)
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if tensor.name == "blk.1.attn_output.weight":
            tensor.data[:] *= 0.01
    return path


def types_in(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", ["token_embd.weight", "blk.2.ffn_up_exps.weight"])
def test_a_probe_equals_a_file_with_that_tensor_rounded(tmp_path, name):
    path = write_model(tmp_path / "model.gguf", layers=3, experts=4, tied=True)
    file, settings = one_model(path, silent), Settings(context=512, threads=1, gpu_layers=0, repack=False)
    tensor = next(each for each in file.tensors if each.name == name)
    random = np.random.default_rng(0)
    importance = random.random(tensor.weights // tensor.shape[1], np.float32)
    rules = [*overrides({name: KINDS["Q3_K"]}), (".", KINDS["F16"])]
    quantizer.quantize(path, tmp_path / "one.gguf", quantizer.Order("Q8_0", rules), {name: importance}, 1)
    windows = random.integers(3, 320, (2, 40)).tolist()
    with Prober(path, settings) as prober, Model(tmp_path / "one.gguf", settings) as rounded:
        samples = prober.read(windows)
        assert prober.skippable(windows[0]) == [1, 2]
        probed = prober.probe(file, [Change(tensor, KINDS["Q3_K"], importance)])
        assert probed == pytest.approx(window_means(rounded, windows, samples), rel=1e-4) and min(probed) > 1e-5
        assert window_means(prober, windows, samples) == [0, 0]


def test_a_probe_scores_the_positions_that_compare_does(tiny, calibration):
    windowing, file = WINDOWINGS["windows"], one_model(tiny.F16, silent)
    window = tokenized(read_calibration(calibration), file).windows()[0]
    window = [window[at % 32] for at in range(len(window))]  # so that all its starts are alike
    passage, settings = Passage(window, windowing.first_scored), Settings(context=512, threads=1, gpu_layers=0)
    with Prober(tiny.F16, settings) as prober, Model(tiny.Q4_0, settings) as rounded:
        (scored,) = score_against(rounded, [passage], sample_odds(prober, [passage]))
        assert len(scored.kld) == windowing.scored
        assert window_means(rounded, [window], prober.read([window])) == pytest.approx([scored.kld.mean()], rel=0.01)


def test_sensitivity_finds_the_idle_tensors_and_is_kept(uneven, calibration, tmp_path):
    record = sensitivity(uneven, calibration=calibration, threads=1)
    rows = record.sensitivity
    assert [len(row.tensors) for row in rows] == [1] * 16 and rows == sorted(rows, key=lambda row: -row.kld)
    assert all(row.tensors[0].startswith("blk.1.attn_") for row in rows[-4:])
    assert rows[0].bytes == rows[0].weights * 2 - KINDS["Q3_K"].size_of(rows[0].weights)
    again = sensitivity(uneven, calibration=calibration, threads=1, context=16384)
    assert again.sensitivity == rows and again.probing.reused and not record.probing.reused

    assert re.search(r"by layer and role\n.*experts.*\n +1 +[0-9.]+ ", to_text(record), re.DOTALL)
    save(record, tmp_path / "run.json")
    assert "KL for each GB saved, by layer and role" in to_text(read_record(tmp_path / "run.json"), "html")

    hurried = sensitivity(uneven, calibration=calibration, threads=1, time=0.01, fresh=True, devices="none")
    assert len(hurried.sensitivity) == 9 and hurried.probing.tokens < record.probing.tokens


def test_a_costly_band_is_halved_down_to_its_tensor(tmp_path, calibration, monkeypatch):
    path = write_model(tmp_path / "deep.gguf", layers=8, width=64)
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if "ffn_down" in tensor.name:
            tensor.data[:] *= 10 if tensor.name == "blk.5.ffn_down.weight" else 0.1
    # As if the time allowed no more than two bands.
    monkeypatch.setattr(probing, "groupings", lambda tensors, layers, _: groupings(tensors, layers, 2))
    record = sensitivity(path, calibration=calibration, threads=1)
    down = [row for row in record.sensitivity if row.role == "feed-forward down"]
    assert down[0].layers == [5] and sorted(row.layers for row in down) == [[0, 1, 2, 3], [4], [5], [6, 7]]
    assert {len(row.window_means) for row in record.sensitivity} == {4}
    assert re.search(r"\n +5( +[0-9.,]+){7}\n", to_text(record))


def test_a_files_kl_is_the_sum_of_its_parts(tiny, calibration, tmp_path):
    record = sensitivity(tiny.F16, explain=tiny.Q4_0, calibration=calibration, threads=1)
    assert {kind for row in record.sensitivity for kind in row.types} == {"Q4_0"}
    total = sum(row.kld for row in record.sensitivity)
    assert record.probing.parts_share.value == pytest.approx(total / record.probing.whole_kld.value)
    assert 0.8 < record.probing.parts_share.value < 1.25 and "The groups add up to" in to_text(record)
    with pytest.raises(InputError, match="not the same model"):
        sensitivity(tiny.F16, explain=write_model(tmp_path / "other.gguf", layers=1), calibration=calibration)


def test_a_reference_may_be_q8_0_and_no_less(tiny, calibration):
    assert "The reference is Q8_0" in to_text(sensitivity(tiny.Q8_0, calibration=calibration, threads=1, time=0.01))
    with pytest.raises(InputError, match=r"already quantized \(Q4_0\)"):
        sensitivity(tiny.Q4_0)


def test_a_mix_fills_its_size_is_resumed_and_reuses_its_measurements(uneven, calibration, tmp_path):
    (folder := tmp_path / "out").mkdir()
    out, steps = folder / "mine.gguf", []
    options = {"calibration": calibration, "threads": 1, "context": 256, "tokens": 1000}

    def interrupt(event):
        if isinstance(event, Step) and "imat-mix" in event.text:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mix(uneven, bits=5.2, out=out, progress=interrupt, **options)
    assert not list(folder.iterdir()) and not list(tmp_path.rglob("*.partial"))
    record = mix(uneven, bits=5.2, out=out, progress=steps.append, **options)
    assert {each.text for each in steps if each.text.startswith("Making")} == {"Making uneven-imat-mix.gguf"}

    _, stock, mixed = record.models
    assert record.probing.reused and record.recommendation.name == mixed.name == record.mix.written
    assert stock.file.bits_per_weight <= 5.2 and 0.99 * 5.2 <= mixed.file.bits_per_weight <= 5.2
    assert out.stat().st_size == mixed.file.bytes <= record.mix.limit_bytes
    assert mixed.quality.kld.mean.value < stock.quality.kld.mean.value and mixed.speed and stock.speed
    assert "mine.gguf" in mixed.server_command and not list((tmp_path / "cache" / "mixes").rglob("*.gguf"))
    types = types_in(out)
    assert record.mix.layout.items() <= types.items()
    assert KINDS[types["blk.1.attn_v.weight"]].bits < KINDS[types["blk.0.attn_v.weight"]].bits
    rules = re.findall(r"--tensor-type '(\S+)=(\w+)'", to_text(record))
    printed = {name: kind.upper() for name in types for pattern, kind in rules if re.search(pattern, name)}
    assert printed == record.mix.layout

    with pytest.raises(InputError, match="never replaces a file"):
        mix(uneven, bits=5.2, out=out, **options)

    def margin(path, vram):
        pool = fit(path, vram=vram, context=256, gpu_layers="all").models[0].memory.pools[-1]
        return pool.available_bytes - pool.needed_bytes

    vram = 20_000_000
    vram += (100_000 - margin(out, vram)) * 8 // 7  # an eighth of so small a card is kept free
    second = mix(uneven, vram=vram, out=folder / "card.gguf", **options)
    assert second.probing.reused and 0 <= margin(folder / "card.gguf", vram) < 30_000


def test_a_tensor_whose_inputs_have_an_outlier_gets_short_blocks(calibration, tmp_path):
    """The outlier's own weights are 0, so only the rounding of its neighbours in the input does harm."""
    path = write_model(tmp_path / "outlier.gguf")
    readers = ["blk.1.ffn_gate.weight", "blk.1.ffn_up.weight"]
    for tensor in gguf.GGUFReader(path, "r+").tensors:
        if tensor.name == "blk.1.ffn_norm.weight":
            tensor.data[0] = 250
        if tensor.name in readers:
            tensor.data[:, 0] = 0
    out = tmp_path / "mix.gguf"
    record = mix(path, bits=5.2, out=out, calibration=calibration, tokens=1000, threads=1, devices="none")
    assert {types_in(out)[name] for name in readers} <= set(SHORT_BLOCK_TYPES)
    assert record.mix.kld_ratio.high < 0.8


def test_the_stock_recipe_is_written_when_the_mix_is_no_better(calibration, tmp_path):
    """With rows of 96 and the size of Q8_0, nothing is left to choose."""
    model, out = write_model(tmp_path / "odd-F16.gguf", width=96), tmp_path / "out.gguf"
    quantizer.quantize(model, like := tmp_path / "like.gguf", quantizer.Order("Q8_0"), None, 1)
    record = mix(model, like=like, out=out, calibration=calibration, threads=1, tokens=500, context=256, time=0.01)
    assert record.mix.stock_recipe == "Q8_0" and record.recommendation.name == record.models[1].name
    assert "not measurably better" in record.recommendation.reason and out.read_bytes() == like.read_bytes()
    with pytest.raises(InputError, match=r"smallest mix .* do not suit the types below 4\.5 bits"):
        mix(model, bits=3, out=tmp_path / "small.gguf", calibration=calibration)


def test_a_lower_mean_alone_is_no_evidence():
    def entry(name, means):
        return Entry(name, quality=Quality(kld=Kld(*[None] * 11, window_means=means)))

    stock = entry("stock", [0.1, 0.3, 0.2, 0.4])
    assert recommend(entry("mix", [0.2, 0.1, 0.25, 0.3]), stock, "Q4_K_M", "out").name == "stock"
    assert recommend(entry("mix", [0.09, 0.29, 0.188, 0.391]), stock, "Q4_K_M", "out").name == "mix"
    assert recommend(Entry("mix", error="It aborted"), stock, "Q4_K_M", "out").name == "stock"


def test_what_cannot_work_is_refused_before_any_measuring(tiny, tmp_path, monkeypatch):
    out = tmp_path / "out.gguf"
    (short := tmp_path / "short.txt").write_text("Too few words.")
    for options, message in [
        ({}, "one of --size"),
        ({"size": "1MB", "bits": 4}, "one of --size"),
        ({"size": "1GB"}, "needs no rounding"),
        ({"bits": 4, "calibration": short}, "calibration needs at least 512"),
        ({"bits": 4, "text": short}, "text is too short"),
        ({"bits": 4, "save_imatrix": tiny.Q4_0}, "is not an importance matrix"),
    ]:
        with pytest.raises(InputError, match=message):
            mix(tiny.F16, out=out, **options)
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 700_000}))
    with pytest.raises(ResourceError, match="of disk"):
        mix(tiny.F16, out=out, bits=4.5)
    assert not out.exists() and not (tmp_path / "cache" / "imatrices").exists()


@given(
    st.lists(st.lists(st.builds(Option, st.integers(1, 50), st.integers(0, 99)), min_size=1, max_size=4), max_size=5),
    st.integers(0, 100),
)
def test_the_allocation_is_the_best_of_all_choices(options, spare):
    room = spare + sum(min(each).bytes for each in options)

    def rank(choice):
        size = sum(option.bytes for option in choice)
        return size > room, size < room - 3, sum(option.kld for option in choice)

    chosen = [each[index] for each, index in zip(options, allocate(options, room, room - 3), strict=True)]
    assert rank(chosen) == min(map(rank, itertools.product(*options)))
