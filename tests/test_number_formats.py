import json

import gguf
import ml_dtypes
import numpy as np
import pytest

from ggufprobe.base.errors import InputError
from ggufprobe.header.tensor_types import RECIPES, main_type, recipe_named
from ggufprobe.jobs.formats import formats
from ggufprobe.jobs.round import round_values
from ggufprobe.render.output import to_text
from ggufprobe.weights.numbers import FLOATS


def test_formats_have_their_known_figures():
    record = formats()
    floats = {each.name: each for each in record.formats if each.kind == "float"}
    fields = {name: (each.sign_bits, each.exponent_bits, each.fraction_bits) for name, each in floats.items()}
    assert list(fields.values()) == [(1, 8, 23), (1, 5, 10), (1, 8, 7), (1, 4, 3), (1, 5, 2)]
    assert (floats["F16"].highest, floats["FP8_E4M3"].highest) == (65504, 448)
    (q8,) = formats("q8_0").formats
    assert (q8.block_weights, q8.block_bytes, q8.payload_bits, q8.scale_bits) == (32, 34, 8, 0.5)
    assert max(map(len, to_text(record).splitlines())) <= 100


def test_a_name_may_be_a_family_or_a_recipe(cli):
    assert {"FP8_E4M3", "FP8_E5M2"} <= {each.name for each in formats("fp8").formats}
    assert "its main type is Q4_K," in cli("formats", "Q4_K_M").stdout
    with pytest.raises(InputError, match="Choose from F32"):
        formats("Q9")


def test_recipes():
    assert (recipe_named("q4_k"), RECIPES["Q4_K_M"], RECIPES["F32"], RECIPES["Q2_0"]) == ("Q4_K_M", 15, 0, 41)
    assert all(main_type(recipe) for recipe in RECIPES)
    with pytest.raises(InputError, match="Q4_K_M"):
        recipe_named("Q4")


def test_round_takes_negative_values_and_shows_overflow(cli):
    done = cli("round", 2049, 70000, "-1e-9", "-2", "--to", "f16,BF16", "--json")
    half, brain = (each["values"] for each in json.loads(done.stdout)["rounding"])
    assert [value["stored"] for value in half] == [2048, None, 0, -2]
    assert (half[1]["overflowed"], brain[1]["overflowed"]) == (True, False)
    assert (half[2]["became_zero"], brain[2]["became_zero"]) == (True, False)
    assert half[3]["bits"] == "1 10000 0000000000"


def test_a_shared_scale_takes_small_values_to_zero():
    (four,) = round_values([0.04, -0.26, 0.7], bits=4).rounding
    assert four.scales == [pytest.approx(0.1)]
    assert [value.stored for value in four.values] == pytest.approx([0, -0.3, 0.7])
    assert [(value.bits, value.became_zero) for value in four.values] == [
        ("0000", True),
        ("1101", False),
        ("0111", False),
    ]
    assert round_values(0, 0, bits=4).rounding[0].values[0].stored == 0


@pytest.mark.parametrize(("name", "zero_code"), [("Q4_0", 8), ("Q5_0", 16), ("Q8_0", None)])
def test_block_codes_times_the_scale_are_the_stored_values(name, zero_code):
    (rounded,) = round_values(np.random.default_rng(0).normal(size=40), to=name).rounding
    for index, value in enumerate(rounded.values):
        code = int(value.bits, 2)
        level = (code + 128) % 256 - 128 if zero_code is None else code - zero_code
        assert value.stored == level * rounded.scales[index // 32]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("F32", np.float32),
        ("F16", np.float16),
        ("BF16", ml_dtypes.bfloat16),
        ("FP8_E4M3", ml_dtypes.float8_e4m3fn),
        ("FP8_E5M2", ml_dtypes.float8_e5m2),
    ],
)
def test_floats_round_as_their_own_libraries_do(name, dtype):
    ours, theirs, chance = FLOATS[name], ml_dtypes.finfo(dtype), np.random.default_rng(0)
    limits = (ours.highest, ours.smallest_positive, ours.step_at_one)
    assert limits == (float(theirs.max), float(theirs.smallest_subnormal), float(theirs.eps))
    # Few digits make many ties. The powers run from under the smallest value to past the highest.
    steps = chance.integers(-(2 ** (theirs.nmant + 3)), 2 ** (theirs.nmant + 3), 5000)
    powers = chance.integers(theirs.minexp - 2 * theirs.nmant - 5, theirs.maxexp - theirs.nmant, 5000)
    values = np.append(np.ldexp(steps.astype(float), powers), [0.0, -0.0, 1e300])
    with np.errstate(all="ignore"):
        expected = values.astype(dtype)
    stored, codes = map(np.array, zip(*map(ours.rounded, values.tolist()), strict=True))
    finite = np.isfinite(stored)
    assert (codes == expected.view(f"u{ours.bits // 8}")).all()
    assert (stored[finite] == expected.astype(float)[finite]).all()


def test_k_formats_are_offset_plus_step_times_code_and_err_more_with_fewer_bits():
    values = np.random.default_rng(0).normal(size=300)
    record = round_values(values, to="Q6_K,Q5_K,Q4_K,Q3_K,Q2_K")
    for rounding, bits in zip(record.rounding, [6, 5, 4, 3, 2], strict=True):
        for index, value in enumerate(rounding.values):
            group = rounding.groups[index // rounding.groups[0].weights]
            assert len(value.bits) == bits
            assert value.stored == pytest.approx(group.offset + group.step * int(value.bits, 2), abs=1e-5)
        error = np.std([value.error for value in rounding.values])
        assert 0.7 < error * 2**bits < 1.6
    assert "repeated to fill" in record.notes[0]


def test_a_block_of_a_real_tensor(tiny):
    name = "blk.0.ffn_up.weight"
    weights = next(tensor.data for tensor in gguf.GGUFReader(tiny.F16).tensors if tensor.name == name).ravel()
    record = round_values(model=tiny.F16, tensor="blk.0.ffn_up", block=2, to="F16,Q4_K")
    assert [value.stored for value in record.rounding[0].values] == weights[512:768].tolist()
    assert f"512 to 767 of {name}" in record.notes[0]
    assert "first 8 of 256" in to_text(record)
    assert len(to_text(record, details=True).splitlines()) > 512
    assert "already rounded to Q8_0" in round_values(model=tiny.Q8_0, to="Q4_0").notes[1]
    with pytest.raises(InputError, match=f"Did you mean {name}"):
        round_values(model=tiny.F16, tensor="ffn_up")
    with pytest.raises(InputError, match="--block"):
        round_values(model=tiny.F16, block=10**9)


@pytest.mark.parametrize(("command", "unwanted"), [("formats", "numpy"), ("round", "psutil")])
def test_the_quick_commands_import_nothing_slow(cli, command, unwanted):
    lines = cli(command, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "msgspec" in imported
    assert not imported & {"ml_dtypes", "llama_cpp", unwanted}


def test_the_sample_and_extremes():
    assert [len(each.values) for each in round_values().rounding] == [8] * 5
    record = round_values(1e308, -1e308, 1e-320, to="F32,FP8,INT4,Q8_0,Q4_1,Q4_K", bits=32)
    assert [each.values[0].overflowed for each in record.rounding] == [True] * 6 + [False]
    assert "overflowed" in to_text(record)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["nan"], {}, "finite"),
        (["--bitz"], {}, "option"),
        ([range(10**9)], {}, "limit"),
        ([], {"to": "IQ2_XS"}, "cannot write IQ2_XS"),
        ([], {"to": "Q4_K_M"}, "--to Q4_K"),
        ([], {"tensor": "output.weight"}, "--model"),
        ([1], {"model": "any.gguf"}, "one or the other"),
        ([], {"bits": "1"}, "2 to 32"),
        ([], {"bits": "4.5"}, "whole"),
    ],
)
def test_round_refuses(values, options, cause):
    with pytest.raises(InputError, match=cause):
        round_values(*values, **options)
