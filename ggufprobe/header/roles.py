"""What a tensor is for, told from its name."""

import re
from functools import lru_cache

_LAYER = re.compile(r"(?:^|\.)blk\.([0-9]{1,4})\.")

# The first match wins. Each pattern sees the name without its layer prefix and its last part (".weight").
_PATTERNS = {
    "norms": r".*(?:norm(?!_ada)|(?:^|[._])ln[0-9]?(?:$|[._])).*",
    "embedding": r"(?:.*\.)?(?:(?:token|position|per_layer_token|value|mask|ffn_exp)_embd|token_types|embed_tokens"
    r"|ffn_gate_tid2eid|markov_w1|selector_(?:predecessor|successor))",
    "output": r"output",
    "experts": r".*_(?:ch)?exps|ffn_(?:gate|up|down)\.[0-9]+",
    "router": r"ffn_gate_inp.*|ffn_router.*|exp_probs_b.*",
    "shared experts": r".*_shexp",
    "attention QKV": r"attn_qkv",
    "attention Q": r"attn_q(?:_[ab])?",
    "attention K": r"attn_k(?:_b)?",
    "attention V": r"attn_v(?:_b)?",
    "attention KV": r"attn_kv(?:_a_mqa|_b)?",
    "attention output": r"attn_o(?:ut(?:put)?)?(?:_[ab])?",
    "attention other": r"(?:cross_)?attn_.*|indexer.*",
    "feed-forward gate": r"ffn_gate",
    "feed-forward up": r"ffn_up|channel_mix_key",
    "feed-forward down": r"ffn_down|channel_mix_value",
    "recurrent": r"(?:ssm_|time_mix_|channel_mix_|shortconv).*",
}
_FIRST, _LAST = ["embedding", "output"], ["shared experts", "experts", "router", "recurrent", "norms", "other"]
# The order in which tables show them.
ROLES = [*_FIRST, *(role for role in _PATTERNS if role not in _FIRST + _LAST), *_LAST]


def role_of(tensor_name: str) -> str:
    return _role_of_part(_LAYER.split(tensor_name, maxsplit=1)[-1])


@lru_cache(maxsize=4096)
def _role_of_part(part: str) -> str:
    stem = re.sub(r"\.(?:weight|bias|scale|input_scale)(?:\..*)?$", "", part)
    return next((role for role, pattern in _PATTERNS.items() if re.fullmatch(pattern, stem)), "other")


@lru_cache(maxsize=4096)
def layer_of(tensor_name: str) -> int | None:
    found = _LAYER.search(tensor_name)
    return int(found[1]) if found else None
