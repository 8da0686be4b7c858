"""Rough seconds for `compare`'s work, from the rates at which this run's models have been seen to go."""

import functools

from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import role_of
from ggufprobe.parts.part import Work
from ggufprobe.running.plan import PlacedModel
from ggufprobe.running.pool import Pool
from ggufprobe.speed.slices import Rates

ATTENTION, QUANTIZED_ATTENTION = 1.5, 6  # the time of an operation there, against one in a matrix product
LOGIT_S = 1e-9  # for numpy to reduce one, on one thread


def rates_of(pool: Pool, model: PlacedModel) -> Rates:
    """A model that has not been loaded is taken to be as slow as the slowest that has."""
    known = [rates for each in pool.plan.models if (rates := pool.rates(each))]
    return pool.rates(model) or max(known, default=Rates(0, 0))


def quality_s(pool: Pool, model: PlacedModel, work: Work) -> float:
    rates = rates_of(pool, model)
    reducing_s = LOGIT_S * (model.file.vocabulary or 0) / (model.settings.threads or 1)
    scored_s = rates.prefill_s * _output_factor(model.file) + reducing_s
    fed = work.fed + work.attended * _attention_share(model)
    return fed * rates.prefill_s + work.scored * scored_s + work.steps * rates.decode_s


def _attention_share(model: PlacedModel) -> float:
    """What attending to one earlier token costs, as a share of a token's matrix products."""
    file, settings = model.file, model.settings
    operations = 2 * (file.count("embedding_length") or 0) * (file.count("block_count") or 0)
    quantized = not settings.gpu_layers and not set(settings.cache_types) <= {"f16", "f32"}
    return operations * (QUANTIZED_ATTENTION if quantized else ATTENTION) / (model.facts.active_weights or file.weights)


@functools.lru_cache(maxsize=64)
def _output_factor(file: ModelFile) -> float:
    """A token whose logits are read also goes through the output matrix, which a prompt's tokens skip."""
    layers = sum(tensor.weights for tensor in file.tensors if role_of(tensor.name) not in ("embedding", "output"))
    return 1 + (file.vocabulary or 0) * (file.count("embedding_length") or 0) / max(1, layers)
