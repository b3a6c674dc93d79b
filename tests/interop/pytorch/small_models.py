"""Small Hugging Face folders with random weights, which between them use every supported setting."""

import json

import torch
import transformers
from safetensors.torch import save_file

transformers.utils.logging.set_verbosity_error()
transformers.utils.logging.disable_progress_bar()

GPT2 = {"n_layer": 2, "n_embd": 8, "n_head": 2, "n_inner": 12, "n_positions": 80}
GPT2 |= {"embd_pdrop": 0, "attn_pdrop": 0, "resid_pdrop": 0}
LLAMA = {"num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 12, "max_position_embeddings": 80}
LLAMA |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8}


def rope(kind, **numbers):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, "factor": 4.0, **numbers}}


ORIGINAL = {"original_max_position_embeddings": 20}
# For each folder: the model's type, its settings, and how it is saved.
MODELS = {
    "gpt2": ("gpt2", GPT2, {"original_names": True}),
    "gpt2_untied_fp16": (
        "gpt2",
        GPT2 | {"n_layer": 1, "tie_word_embeddings": False, "activation_function": "gelu"},
        {"dtype": torch.float16},
    ),
    "llama_grouped_bf16_shards": (
        "llama",
        LLAMA | {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4},
        {"dtype": torch.bfloat16, "shards": True},
    ),
    "llama_3_tied": (
        "llama",
        LLAMA
        | rope("llama3", low_freq_factor=0.5, high_freq_factor=2.0, **ORIGINAL)
        | {"tie_word_embeddings": True},
        {"older_keys": True},
    ),
    "llama_yarn": ("llama", LLAMA | rope("yarn", beta_fast=2.0, beta_slow=0.25, **ORIGINAL), {}),
    "llama_linear_with_biases": (
        "llama",
        LLAMA | rope("linear") | {"attention_bias": True, "mlp_bias": True},
        {},
    ),
}


def write_model(name, folder, vocabulary):
    """Returns the model's type."""
    kind, settings, saving = MODELS[name]
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=vocabulary, bos_token_id=0, eos_token_id=0, **settings
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Large enough for attention to depend on the positions, and with no bias left at zero.
        for parameter in model.parameters():
            parameter += 0.4 * torch.randn_like(parameter)
    model.to(saving.get("dtype", torch.float32))
    model.save_pretrained(
        folder, max_shard_size=model.num_parameters() * 3 // 2 if "shards" in saving else "1GB"
    )
    (folder / "generation_config.json").unlink()
    if "original_names" in saving:
        mask = {"h.0.attn.bias": torch.ones(1, 1, 2, 2).tril()}
        save_file(model.transformer.state_dict() | mask, folder / "model.safetensors", {"format": "pt"})
    if "older_keys" in saving:
        stored = json.loads((folder / "config.json").read_text())
        stored["rope_scaling"] = stored.pop("rope_parameters")
        stored["rope_theta"] = stored["rope_scaling"].pop("rope_theta")
        (folder / "config.json").write_text(json.dumps(stored, indent=2) + "\n")
    return kind
