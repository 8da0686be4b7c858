"""Tiny models with seeded random weights, which the real engine runs."""

import gguf
import numpy as np

WIDTH, LAYERS, HEADS, CACHE_HEADS = 256, 2, 4, 2
CHAT = "{% for m in messages %}<s>{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
Type = gguf.GGMLQuantizationType


def write_model(
    path, kind=Type.F16, *, vocabulary=320, width=WIDTH, layers=LAYERS, experts=0, tied=False, template=CHAT, **odd
):
    """`odd` may hold `seed`, `architecture`, `word` (the made-up tokens' stem) and `poison` (a weight's value)."""
    random = np.random.default_rng(odd.get("seed", 0))
    writer = gguf.GGUFWriter(path, odd.get("architecture", "llama"))
    writer.add_file_type(getattr(gguf.LlamaFileType, f"MOSTLY_{kind.name}"))
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(CACHE_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(2)
    _add_tokenizer(writer, vocabulary, odd.get("word", "w"), template)

    def matrix(name, *shape, gain=1):
        values = random.standard_normal(shape, np.float32) * (gain / shape[-1] ** 0.5)
        stored = Type.F32 if name.endswith("inp") else kind
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, stored), raw_dtype=stored)

    def norm(name, value=1):
        writer.add_tensor(f"{name}.weight", np.full(width, value, np.float32))

    matrix("token_embd", vocabulary, width, gain=3)
    for layer in range(layers):
        norm(f"blk.{layer}.attn_norm")
        norm(f"blk.{layer}.ffn_norm")
        for name in "q", "k", "v", "output":
            matrix(f"blk.{layer}.attn_{name}", width * CACHE_HEADS // HEADS if name in "kv" else width, width)
        if experts:
            matrix(f"blk.{layer}.ffn_gate_inp", experts, width)
        for name in "gate", "up", "down":
            matrix(f"blk.{layer}.ffn_{name}" + "_exps" * bool(experts), *[experts] * bool(experts), width, width)
    norm("output_norm", odd.get("poison", 1))
    if not tied:
        matrix("output", vocabulary, width, gain=3)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, vocabulary, word, template):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    tokens += [f"▁{word}{number}" for number in range(vocabulary - len(tokens))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (vocabulary - len(kinds)))
    writer.add_token_scores([0.0] * vocabulary)
    if template:
        writer.add_chat_template(template)
