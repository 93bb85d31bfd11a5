"""A decoder that is fine-tuned as Hugging Face's Trainer does it. LoRA needs the package peft."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

# The fields of a `step_models.Workload`.
FineTuning = tuple[
    nn.Module,
    list[tuple[torch.Tensor, ...]],
    Callable[..., torch.Tensor],
    Callable[..., torch.optim.Optimizer],
]

_BATCH = 4
_LENGTHS = (117, 83, 152, 98)  # Each batch is padded to its longest sample.
_IGNORED = -100


def _batch(words: int, tokens: int) -> tuple[torch.Tensor, ...]:
    lengths = torch.randint(tokens // 2, tokens + 1, (_BATCH, 1))
    lengths[0] = tokens
    mask = torch.arange(tokens) < lengths
    ids = torch.randint(1, words, mask.shape) * mask
    return ids, mask.long(), ids.masked_fill(~mask, _IGNORED)


def _loss(model: Any, ids: torch.Tensor, mask: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    items = (labels != _IGNORED).sum()
    loss: torch.Tensor = model(
        input_ids=ids, attention_mask=mask, labels=labels, num_items_in_batch=items
    ).loss
    return loss


def _clipped_adamw(parameters: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
    """The Trainer's default optimizer and clipping."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]

    def clip(*_: object) -> None:
        nn.utils.clip_grad_norm_(trained, 1.0)

    optimizer = torch.optim.AdamW(trained, lr=5e-5, weight_decay=0, fused=True)
    optimizer.register_step_pre_hook(clip)
    return optimizer


def smollm2(lora: bool, layers: int = 30) -> FineTuning:
    """SmolLM2-135M's sizes. LoRA has peft's defaults: rank 8, on the queries and values."""
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    if lora:
        peft = importlib.import_module("peft")
        # Zeros in the second factor, which are the default, would hide the first one's gradient.
        adapters = peft.LoraConfig(task_type="CAUSAL_LM", lora_alpha=16, init_lora_weights=False)
        model = peft.get_peft_model(model, adapters)
    batches = [_batch(config.vocab_size, tokens) for tokens in _LENGTHS]
    return model, batches, _loss, _clipped_adamw
