"""The models and the options that check.py tries."""

from dataclasses import dataclass
from typing import Any

# Servers' kernels want heads of 64, and one of transformers' faults shows only from 512 inputs on.
SMALL: dict[str, Any] = {
    "hidden_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 512,
    "max_position_embeddings": 128,
    "initializer_range": 0.06,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
LLAMA = SMALL | {"intermediate_size": 512, "num_key_value_heads": 2, "head_dim": 64}
MIXTURE = LLAMA | {"intermediate_size": 128, "num_experts_per_tok": 2}
TOWER = {"hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
GEMMA3 = LLAMA | {"sliding_window_pattern": 2}

# By name: the class in transformers, and its config.
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "Llama": ("LlamaForCausalLM", LLAMA),
    "Mistral": ("MistralForCausalLM", LLAMA),
    "Qwen2": ("Qwen2ForCausalLM", LLAMA),
    "Qwen3": ("Qwen3ForCausalLM", LLAMA),
    "Phi-3": ("Phi3ForCausalLM", LLAMA | {"original_max_position_embeddings": 128}),
    "Gemma 2": ("Gemma2ForCausalLM", LLAMA | {"attn_logit_softcapping": None}),
    "Gemma 3": ("Gemma3ForCausalLM", GEMMA3),
    "Gemma 3 with a tower": (
        "Gemma3ForConditionalGeneration",
        {
            "text_config": GEMMA3,
            "vision_config": TOWER | {"image_size": 28, "patch_size": 14},
            "mm_tokens_per_image": 4,
            "boi_token_index": 509,
            "eoi_token_index": 510,
            "image_token_index": 511,
            "initializer_range": 0.06,
        },
    ),
    "Falcon-40B": ("FalconForCausalLM", SMALL | {"new_decoder_architecture": True, "num_kv_heads": 1}),
    "Falcon-7B": ("FalconForCausalLM", SMALL | {"multi_query": True}),
    "GPT-2": ("GPT2LMHeadModel", SMALL),
    "OPT": ("OPTForCausalLM", SMALL | {"ffn_dim": 512, "init_std": 0.06}),
    "GPT-NeoX": ("GPTNeoXForCausalLM", SMALL | {"intermediate_size": 512}),
    "BLOOM": ("BloomForCausalLM", SMALL),
    "Mixtral": ("MixtralForCausalLM", MIXTURE | {"num_local_experts": 4}),
    "Qwen3-MoE": ("Qwen3MoeForCausalLM", MIXTURE | {"num_experts": 4, "moe_intermediate_size": 128}),
    "T5's encoder": (
        "T5EncoderModel",
        {"d_model": 128, "d_ff": 256, "num_layers": 2, "num_heads": 2, "vocab_size": 512}
        | {"feed_forward_proj": "gated-gelu"},
    ),
    "Llama as a classifier": ("LlamaForSequenceClassification", LLAMA | {"num_labels": 32}),
    "Qwen3 for embeddings": ("Qwen3Model", LLAMA),
}

OPTIONS = {
    "Llama": [
        "--format compressed-tensors",
        "--recipe best",
        "--recipe classic",
        "--recipe rtn",
        "--equalize",
        "--bits 2",
        "--bits 3",
        "--bits 8",
        "--group-size 32",
        "--group-size -1",
        "--asym",
        "--asym --format gptq",
        "--asym --group-size -1 --format gptq",
        "--act-order",
        "--skip o_proj",
        "--skip layers.0.mlp",
        "--skip layers.0.mlp --format gptq",
        "--override layers.0.self_attn=8",
        "--override layers.0.self_attn=8 --format gptq",
        "--target-bits 5",
        "--sparsity 2:4",
        "--scheme w8a8",
        "--scheme w8a8 --activations tensor",
        "--scheme w4a8",
        "--scheme fp8",
    ],
    "Gemma 3 with a tower": ["--format compressed-tensors", "--override layers.0.self_attn=8"],
    "Falcon-40B": ["--format gptq", "--recipe best"],
    "GPT-2": ["--format compressed-tensors", "--scheme w8a8"],
    "BLOOM": ["--format compressed-tensors", "--scheme w8a8"],
    "Mixtral": ["--override self_attn=8"],
    "Qwen3-MoE": [
        "--format gptq",
        "--asym",
        "--scheme w8a8",
        "--skip self_attn",
        "--skip layers.1.mlp.experts",
        "--skip layers.1.mlp.experts --format compressed-tensors",
        "--override self_attn=8",
        "--override layers.1.mlp.experts=8 --format compressed-tensors",
    ],
    "Llama as a classifier": ["--format compressed-tensors", "--recipe best"],
    "Qwen3 for embeddings": ["--format compressed-tensors", "--recipe best", "--override layers.0.self_attn=8"],
}


@dataclass(frozen=True)
class Case:
    model: str
    options: str = ""


CASES = [Case(model) for model in MODELS] + [Case(model, one) for model, some in OPTIONS.items() for one in some]
