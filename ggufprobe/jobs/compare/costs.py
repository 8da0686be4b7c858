"""Rough seconds for `compare`'s work, from the rates at which this run's models have been seen to go."""

import functools
from collections.abc import Sequence

import numpy as np

from ggufprobe.engine.sampled_odds import seconds_a_position
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import role_of
from ggufprobe.parts.part import Work
from ggufprobe.records.memory import RAM
from ggufprobe.running.plan import PlacedModel
from ggufprobe.running.pool import Pool
from ggufprobe.speed.slices import Rates

# The time of an operation there, against one in a matrix product: from SmolLM2-360M at 8,192 tokens, with AVX2.
ATTENTION, QUANTIZED_ATTENTION = 2, 15


def worth_loading(models: Sequence[PlacedModel]) -> list[PlacedModel]:
    """Of models that take turns, those whose rates tell the others'. The first comes last, and so stays loaded.

    Its own say nothing of one that is not paged as it is, or that has far less in RAM beside a device.
    """
    if len(models) < 2:
        return list(models)
    first, lightest = models[0], min(models[1:], key=_read_from_ram)
    is_unlike = first.paged or (lightest.devices and 2 * _read_from_ram(lightest) < _read_from_ram(first))
    return [lightest, first] if is_unlike else [first]


def rates_of(pool: Pool, model: PlacedModel) -> Rates:
    """A model that has not been loaded is put among those that have, by the weights that it reads from RAM."""
    if own := pool.rates(model):
        return own
    known = {each: rates for each in pool.plan.models if (rates := pool.rates(each))}
    alike = sorted([each for each in known if each.paged == model.paged] or known, key=_read_from_ram)
    if not alike:
        return Rates(0, 0)
    in_ram, columns = list(map(_read_from_ram, alike)), zip(*(known[each] for each in alike), strict=True)
    return Rates(*(float(np.interp(_read_from_ram(model), in_ram, column)) for column in columns))


def _read_from_ram(model: PlacedModel) -> float:
    return model.traffic.weights.get(RAM, 0)


def quality_s(pool: Pool, model: PlacedModel, work: Work) -> float:
    rates = rates_of(pool, model)
    reducing_s = seconds_a_position(model.file.vocabulary or 1, model.settings.threads or 1)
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
