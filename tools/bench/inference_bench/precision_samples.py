"""Writes samples for --precision_mode to choose with, and fresh ones to judge its choice."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from inference_bench import quantised_models
from inference_bench.quantised_models import TOKENS, Feeds

SAMPLES = 64
FRESH = 32


def passages() -> Iterator[Feeds]:
    """Passages that do not overlap, from the English manual that comes with Python."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(quantised_models.MINILM)
    words = " ".join(dict.fromkeys(topics.values())).split()
    for start in np.random.default_rng(0).permutation(len(words) // TOKENS) * TOKENS:
        text = " ".join(words[start : start + TOKENS])
        ids = tokenizer(text, truncation=True, max_length=TOKENS, return_tensors="np")["input_ids"]
        yield {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def write(name: str, batch: int, folder: Path) -> None:
    """Fills samples/ and fresh/, beside the folder's float.onnx."""
    inputs = passages() if name == "minilm" else quantised_models.photo_batches(batch)
    for part in ("samples", "fresh"):
        (folder / part).mkdir(exist_ok=True)
    for index, feeds in enumerate(itertools.islice(inputs, SAMPLES)):
        np.savez(folder / "samples" / f"{index}.npz", **feeds)
    fresh = list(itertools.islice(inputs, FRESH))
    quantised_models.write_expected(folder / "float.onnx", fresh, folder / "fresh")
