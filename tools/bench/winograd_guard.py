"""Measures the cost of Winograd's outlier check, against a build of release 0.1.0 that lacks it.

    .venv/bin/python tools/bench/winograd_guard.py OTHER/build

It times a 3x3 convolution of each of ResNet-18's stages, and both its gradients, on the activations
and gradients that pretrained weights give for photographs. The two builds' kernels take turns.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images

import aoe

THIS_BUILD = Path(__file__).parents[2] / "build"
# Each operator's inputs, output and size attribute. x is the image, w the filter, g the gradient.
OPERATORS = {
    "Conv2D": ("xw", "g", None),
    "Conv2DBackpropInputD": ("wg", "x", "input_size"),
    "Conv2DBackpropFilterD": ("xg", "w", "filter_size"),
}


def stage_tensors() -> list[dict[str, Any]]:
    model = torchvision.models.resnet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    photos = [torch.tensor(photo).permute(2, 0, 1) for photo in load_sample_images().images]
    crops = [p[:, y : y + 224, x : x + 224] for p in photos for y in (0, 200) for x in (50, 400)]
    seen = []
    for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
        stage[1].conv2.register_forward_hook(lambda conv, x, y: seen.append((x[0], conv.weight, y)))
    loss = torch.nn.functional.cross_entropy(model(torch.stack(crops) / 64 - 2), torch.arange(8))
    gradients = torch.autograd.grad(loss, [y for _, _, y in seen])
    return [
        {name: t.detach().contiguous().numpy() for name, t in zip("xwg", (x, w, g), strict=True)}
        for (x, w, _), g in zip(seen, gradients, strict=True)
    ]


def convert(build: Path, op: str, tensors: dict[str, Any], folder: Path) -> aoe.Session:
    inputs, output, size = OPERATORS[op]
    described = {
        k: {"format": "NCHW", "shape": v.shape, "type": "float"} for k, v in tensors.items()
    }
    lists = {"strides": [1] * 4, "pads": [1] * 4} | ({size: tensors[output].shape} if size else {})
    entry = {
        "op": op,
        "name": "op",
        "input_desc": [described[name] for name in inputs],
        "output_desc": [described[output]],
        "attr": [{"name": k, "type": "list_int", "value": v} for k, v in lists.items()],
    }
    (folder / "op.json").write_text(json.dumps([entry]))
    flags = [f"--singleop={folder}/op.json", f"--output={folder}", f"--op_bank_path={folder}"]
    subprocess.run([build / "bin/atc", *flags], stdout=subprocess.DEVNULL, check=True)
    return aoe.Session(folder / "op.om")


def time_ratio(sessions: list[aoe.Session], feed: dict[str, Any], seconds: float) -> float:
    ours, theirs = (session.run(None, feed)[0] for session in sessions)
    if np.linalg.norm(ours - theirs) > 1e-5 * np.linalg.norm(theirs):
        raise RuntimeError("the two builds' results differ")
    times: list[list[float]] = [[], []]
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for side in (0, 1, 1, 0):
            start = time.perf_counter()
            sessions[side].run(None, feed)
            times[side].append(time.perf_counter() - start)
    return statistics.median(times[0]) / statistics.median(times[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path)
    parser.add_argument("--seconds", type=float, default=1, help="for each kernel")
    options = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        for tensors in stage_tensors():
            for op, (inputs, _, _) in OPERATORS.items():
                builds = (THIS_BUILD, options.build)
                sessions = [convert(build, op, tensors, Path(folder)) for build in builds]
                feed = {f"x{i}": tensors[name] for i, name in enumerate(inputs)}
                ratios.append(time_ratio(sessions, feed, options.seconds))
                print(f"{op:22} {tensors['x'].shape!s:18} {ratios[-1] - 1:+6.1%}", flush=True)
    print(f"{'geometric mean':41} {statistics.geometric_mean(ratios) - 1:+6.1%}")


if __name__ == "__main__":
    main()
