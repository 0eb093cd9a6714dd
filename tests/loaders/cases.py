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
EXPERTS = {"moe_intermediate_size": 128, "num_experts": 4, "num_experts_per_tok": 2}
HYBRID = LLAMA | {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
HYBRID |= {"linear_num_value_heads": 4, "linear_key_head_dim": 64, "linear_value_head_dim": 64}
HYBRID_MOE = HYBRID | EXPERTS | {"shared_expert_intermediate_size": 128}
QWEN4 = {"hc_count": 2, "hc_lowrank": 128, "indexer_n_heads": 2, "indexer_head_dim": 64}
ROUTED = MIXTURE | {"moe_intermediate_size": 128, "n_routed_experts": 4, "n_group": 1, "topk_group": 1}
ROUTED |= {"first_k_dense_replace": 1, "routed_scaling_factor": 1.0}
LATENT = ROUTED | {"q_lora_rank": 128, "kv_lora_rank": 128, "qk_rope_head_dim": 64, "qk_nope_head_dim": 64}
LATENT |= {"v_head_dim": 64}
NEMOTRON = ROUTED | {"hybrid_override_pattern": "ME*-", "mamba_num_heads": 32, "mamba_head_dim": 8, "n_groups": 2}
NEMOTRON |= {"ssm_state_size": 64, "moe_shared_expert_intermediate_size": 128}
GEMMA4 = LLAMA | {"layer_types": ["sliding_attention", "full_attention"], "hidden_size_per_layer_input": 0}
GEMMA4 |= {"global_head_dim": 128, "initializer_range": 0.04}
QWEN_TOWER = {"depth": 1, "hidden_size": 128, "intermediate_size": 128, "num_heads": 2, "out_hidden_size": 128}
WITH_QWEN_TOWER = {"vision_config": QWEN_TOWER | {"patch_size": 2, "deepstack_visual_indexes": []}}
MROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [12, 10, 10]}}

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
    "Qwen3-MoE with a dense layer": ("Qwen3MoeForCausalLM", MIXTURE | EXPERTS | {"mlp_only_layers": [0]}),
    "SmolLM3": ("SmolLM3ForCausalLM", LLAMA | {"no_rope_layer_interval": 2}),
    "Granite": ("GraniteForCausalLM", LLAMA | {"residual_multiplier": 0.5, "attention_multiplier": 0.1}),
    "Granite MoE": ("GraniteMoeForCausalLM", MIXTURE | {"num_local_experts": 4, "attention_multiplier": 0.1}),
    "Qwen3.5": ("Qwen3_5ForConditionalGeneration", WITH_QWEN_TOWER | {"text_config": HYBRID}),
    "Qwen3.5-MoE": ("Qwen3_5MoeForConditionalGeneration", WITH_QWEN_TOWER | {"text_config": HYBRID_MOE}),
    "Qwen3-Next": ("Qwen3NextForCausalLM", HYBRID_MOE),
    "Qwen4": ("Qwen4ForCausalLM", HYBRID | QWEN4),
    "Qwen4-MoE": ("Qwen4MoeForCausalLM", HYBRID_MOE | QWEN4),
    "DeepSeek V3": ("DeepseekV3ForCausalLM", LATENT),
    "DeepSeek V3.2": ("DeepseekV32ForCausalLM", LATENT | {"index_n_heads": 2}),
    "GLM-4.5": ("Glm4MoeForCausalLM", ROUTED),
    "GLM-4.7-Flash": ("Glm4MoeLiteForCausalLM", LATENT),
    "GLM-5": ("GlmMoeDsaForCausalLM", LATENT | {"index_n_heads": 2}),
    "Gemma 4": ("Gemma4ForConditionalGeneration", {"text_config": GEMMA4 | {"attention_k_eq_v": True}}),
    "Gemma 4 with shared keys": (
        "Gemma4ForCausalLM",
        GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": 2 * ["sliding_attention", "full_attention"],
            "num_kv_shared_layers": 2,
        }
        | {"hidden_size_per_layer_input": 128, "vocab_size_per_layer_input": 512},
    ),
    "Gemma 4 MoE": (
        "Gemma4ForConditionalGeneration",
        {"text_config": GEMMA4 | EXPERTS | {"enable_moe_block": True, "top_k_experts": 2}},
    ),
    "MiniMax M2": ("MiniMaxM2ForCausalLM", MIXTURE | {"num_local_experts": 4}),
    "Nemotron-H": ("NemotronHForCausalLM", NEMOTRON),
    "Nemotron-H with latent experts": ("NemotronHForCausalLM", NEMOTRON | {"moe_latent_size": 128}),
    "OLMo 3": ("Olmo3ForCausalLM", LLAMA | {"initializer_range": 0.04}),
    "Qwen2.5-VL": ("Qwen2_5_VLForConditionalGeneration", WITH_QWEN_TOWER | {"text_config": LLAMA | MROPE}),
    "Qwen3-VL": ("Qwen3VLForConditionalGeneration", WITH_QWEN_TOWER | {"text_config": LLAMA}),
    "Qwen3-VL-MoE": ("Qwen3VLMoeForConditionalGeneration", WITH_QWEN_TOWER | {"text_config": LLAMA | EXPERTS}),
    "Mistral 3": ("Mistral3ForConditionalGeneration", {"text_config": LLAMA, "vision_config": TOWER}),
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
    "Granite MoE": ["--recipe best"],
    "Qwen3.5": ["--format compressed-tensors", "--equalize"],
    "Qwen3-Next": ["--recipe best", "--skip shared_expert"],
    "DeepSeek V3": ["--recipe best", "--scheme fp8"],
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
