"""Builds the benchmark's networks and their inputs, exports them, and dumps a training step."""

import copy
from pathlib import Path

import numpy as np
import torch
import torchvision

import aoe
from common.other_models import NETWORKS


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        import transformers

        name = "sentence-transformers/all-MiniLM-L6-v2"
        self.model = transformers.AutoModel.from_pretrained(name, add_pooling_layer=False)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.model(ids, attention_mask=mask).last_hidden_state
        return hidden


def inputs_of(name: str, batch: int = 1) -> dict[str, torch.Tensor]:
    random = torch.manual_seed(1)
    if name in NETWORKS:
        return NETWORKS[name].inputs(batch)
    if name != "minilm":
        return {"x": torch.randn(batch, 3, 224, 224, generator=random)}
    ids = torch.randint(1000, 30000, (batch, 128), generator=random)
    return {"ids": ids, "mask": (torch.arange(128) < 120).long().repeat(batch, 1)}


def build(name: str) -> torch.nn.Module:
    """Pretrained for "minilm". `NETWORKS` and torchvision's classifiers get random weights."""
    if name == "minilm":
        return Encoder().eval()
    torch.manual_seed(0)
    model: torch.nn.Module = (
        NETWORKS[name].build() if name in NETWORKS else torchvision.models.get_model(name)
    )
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    with torch.no_grad():
        for weight in model.parameters():
            if not weight.any():
                weight.normal_(std=0.02)
        # With real statistics the activations keep their size, as a trained network's do.
        for norm in norms:
            norm.momentum = 1.0
        if norms:
            model(*inputs_of(name, 2).values())
    return model.eval()


def export(name: str, folder: Path) -> None:
    model, inputs = build(name), inputs_of(name)
    samples = {name: tensor.numpy()[None] for name, tensor in inputs.items()}
    np.savez(folder / "inputs.npz", allow_pickle=False, **samples)
    with torch.no_grad():
        wide = [v.double() if v.is_floating_point() else v for v in inputs.values()]
        np.save(folder / "expected.npy", copy.deepcopy(model).double()(*wide).numpy()[None])
    torch.onnx.export(
        model,
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        external_data=False,
        verbose=False,
    )


def dump_training_step(name: str, folder: Path) -> None:
    model = build(name).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    with aoe.dump(folder):
        model(*inputs_of(name, 8).values()).square().mean().backward()
        optimizer.step()
