"""The sample of the reference's odds, against the sum over the whole vocabulary."""

import numpy as np
import pytest
from scipy.special import log_softmax

from ggufprobe.engine import sampled_odds
from ggufprobe.engine.batching import Passage, read_passages
from ggufprobe.engine.model import Model
from ggufprobe.records.settings import Settings

VOCABULARY, POSITIONS = 50_000, 60
SETTINGS = Settings(context=512, threads=1, gpu_layers=0, devices="none")  # a GPU would take only the larger batches


def sampled_and_exact(reference, candidate):
    p, q = log_softmax(np.float64(reference), axis=1), log_softmax(np.float64(candidate), axis=1)
    found, kept = [], []
    for row in range(0, len(p), 4):
        sample = sampled_odds.sample_rows(reference[row : row + 4].copy(), np.arange(4, dtype=np.int32), row)
        rows = row + np.repeat(np.arange(4), sample.counts)
        found += list(sampled_odds.divergences(sample, np.float32(q[rows, sample.tokens])))
        kept += list(sample.counts)
    return np.array(found), (np.exp(p) * (p - q)).sum(axis=1), np.array(kept)


@pytest.mark.parametrize("noise", [0.02, 0.3, 1.0])
@pytest.mark.parametrize("slope", [0.3, 1.1, 2.0], ids=["flat", "like text", "peaked"])
def test_the_sample_gives_the_full_sum(slope, noise):
    random = np.random.default_rng(1)
    by_rank = -slope * np.log(np.arange(1, VOCABULARY + 1, dtype=np.float32))
    reference = random.permuted(np.tile(by_rank, (POSITIONS, 1)), axis=1)
    candidate = reference + noise * random.standard_normal(reference.shape, np.float32)
    found, exact, kept = sampled_and_exact(reference, candidate)
    assert found.mean() == pytest.approx(exact.mean(), rel=0.01)
    assert np.quantile(abs(found / exact - 1), 0.9) < 0.1
    assert kept.max() <= sampled_odds.MOST_KEPT


def test_odds_moved_to_a_token_outside_the_sample_are_not_missed():
    reference = np.tile(-2 * np.log(np.arange(1, VOCABULARY + 1, dtype=np.float32)), (4, 1))
    candidate = reference.copy()
    candidate[:, -1] = 1
    found, exact, _ = sampled_and_exact(reference, candidate)
    assert found == pytest.approx(exact, rel=0.05)


def test_passages_that_share_their_beginning_get_the_logits_of_each_alone(tiny):
    start = list(range(3, 43))
    passages = [Passage([*start, *range(50 + n, 60 + 40 * n)], 42) for n in range(7)]
    with Model(tiny.F16, SETTINGS) as model:
        together = np.concatenate([block.copy() for block in read_passages(model, passages)])
        alone = np.concatenate([block.copy() for each in passages for block in read_passages(model, [each])])
    assert len(together) == sum(each.scored for each in passages)
    assert together == pytest.approx(alone, abs=0.05)
