import json

import pytest
from peaks import assert_peaks_as_predicted

import ggufprobe

pytestmark = pytest.mark.real_model


def test_the_demo_on_the_real_model(cli, tmp_path):
    record = json.loads(cli("demo", "--json", "--save", tmp_path / "demo.html").stdout)
    f16, q8, q4 = record["models"]
    assert [round(entry["file"]["bits_per_weight"], 1) for entry in (f16, q8, q4)] == [16, 8.5, 6.2]
    assert q8["quality"]["kld"]["mean"]["high"] < 0.02 < q4["quality"]["kld"]["mean"]["low"]
    assert q8["quality"]["kld"]["perplexity"] < 60
    assert f16["quality"]["answers"]["right"] >= 10
    assert record["recommendation"]["name"] == q8["name"]
    assert_peaks_as_predicted(record)
    assert "<svg" in (tmp_path / "demo.html").read_text(encoding="utf-8")

    with ggufprobe.load(next(tmp_path.glob("cache/demo/*-F16.gguf"))) as model:
        assert model.top_k("The capital of France is the city of", 1)[0].text == " Paris"
