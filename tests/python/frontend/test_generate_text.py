"""The example that generates text, on a small Llama that is exported with its past."""

import runpy
import sys
import warnings

import torch
from command_line import ROOT
from onnx_families import LAYERS
from onnx_runs import convert

import aoe

WORDS = ["end", "why", "is", "the", "sky", "blue", *(f"word{i}" for i in range(44))]
CACHED = [f"{layer}.{kind}" for layer in range(2) for kind in ["key", "value"]]


class WithPast(torch.nn.Module):
    def __init__(self, model, cache):
        super().__init__()
        self.model, self.cache = model, cache

    def forward(self, ids, mask, positions, *past):
        cache = self.cache()
        for layer in range(2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = self.model(ids, mask, positions, cache).logits
        return logits, *(tensor for one in cache.layers for tensor in (one.keys, one.values))


def save_llama(folder):
    import tokenizers
    import transformers  # Imported late, as that takes seconds.

    vocabulary = {word: index for index, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "end"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="end")
    tokenizer.chat_template = "{{ messages[0].content }}"
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    settings = {"vocab_size": len(WORDS), "eos_token_id": 0, "initializer_range": 0.3}
    config = transformers.LlamaConfig(num_key_value_heads=2, **settings, **LAYERS)
    model = transformers.LlamaForCausalLM(config).eval()
    with torch.no_grad():
        model.lm_head.weight[0] = 0  # It never ends the text.
    model.save_pretrained(folder)

    axes = {
        "input_ids": {0: "batch", 1: "new"},
        "attention_mask": {0: "batch", 1: "total"},
        "position_ids": {0: "batch", 1: "new"},
    } | {f"past_key_values.{name}": {0: "batch", 2: "past"} for name in CACHED}
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    example = (ids, mask, ids.cumsum(1) + 4, *(torch.randn(2, 2, 5, 8) for _ in CACHED))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            WithPast(model, transformers.DynamicCache).eval(),
            example,
            folder / "model.onnx",
            input_names=list(axes),
            output_names=["logits", *(f"present.{name}" for name in CACHED)],
            dynamic_axes=axes,
            dynamo=False,
        )
    return folder / "model.onnx"


def test_greedy_tokens_are_pytorchs(tmp_path, monkeypatch, capsys):
    file = convert(save_llama(tmp_path))
    summary = aoe.Session(file).describe()["specialisations"][0]
    assert sum(one["calls"] for one in summary["subgraphs"] if one["op"] == "attention") == 2
    flags = ["--source", str(tmp_path), "--tokens", "60", "--check"]
    monkeypatch.setattr(sys, "argv", ["generate_text.py", str(file), "why is the sky blue", *flags])
    runpy.run_path(str(ROOT / "examples/generate_text.py"), run_name="__main__")
    text, counts, verdict = capsys.readouterr().out.splitlines()[-3:]
    assert len(set(text.split())) > 5
    assert counts.startswith("5 tokens of prompt and 60 new ones")
    assert verdict == "PyTorch's tokens are the same."
