"""Gets real models with open sizes, as people ship them, and makes inputs for them at any size.

    .venv/bin/pip install timm onnxruntime-genai
    .venv/bin/pip install --target OPTIMUM optimum-onnx
    PYTHONPATH=tools/bench .venv/bin/python -m inference_bench.open_models DIR --optimum OPTIMUM

writes DIR/NAME.onnx, and a few runs as DIR/NAME/*.npz, which is the format of --samples. Optimum
needs an older transformers than the tests do, so it has a folder of its own.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

Feeds = dict[str, Any]

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
HEAD_WIDTH = 64  # In all three decoders. Some files leave it open.
# "The quick brown fox jumps over the lazy dog, and then it runs back to the forest."
PHONEMES = (
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, ænd ðˈɛn ɪt ɹˈʌnz bˈæk tə ðə fˈɔːɹɪst. "  # noqa: RUF001
)


@dataclass(frozen=True)
class Workspace:
    folder: Path
    optimum: Path | None = None

    def file(self, name: str) -> Path:
        """The model's file, which is written if it is not there yet."""
        file = self.folder / f"{name}.onnx"
        if not file.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                MODELS[name].write(self, Path(scratch) / file.name)
                for written in Path(scratch).glob("*.onnx"):
                    written.replace(self.folder / written.name)
        return file

    def feeds(self, name: str, *sizes: int) -> Feeds:
        """Inputs for one run. `MODELS` says what the sizes mean."""
        return MODELS[name].feeds(self, name, *sizes)

    def session(self, name: str) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(self.file(name), options)


def run_module(module: str, arguments: list[object], packages: Path | None = None) -> None:
    paths = {"PYTHONPATH": str(packages)} if packages else {}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, env=os.environ | paths, check=True)


def download(repository: str, path: str, _: Workspace, file: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, path), file)


def export_with_optimum(repository: str, task: str, work: Workspace, folder: Path) -> Path:
    exported = folder / "exported"
    run_module(
        "optimum.exporters.onnx", ["--model", repository, "--task", task, exported], work.optimum
    )
    return exported


def write_exported(repository: str, task: str, work: Workspace, file: Path) -> None:
    (export_with_optimum(repository, task, work, file.parent) / "model.onnx").replace(file)


def write_whisper(work: Workspace, file: Path) -> None:
    """Writes both halves. The decoder is the merged one, whose `If` asks if there is a past."""
    task = "automatic-speech-recognition-with-past"
    exported = export_with_optimum(WHISPER, task, work, file.parent)
    (exported / "encoder_model.onnx").replace(file.parent / "whisper_encoder.onnx")
    (exported / "decoder_model_merged.onnx").replace(file.parent / "whisper_decoder.onnx")


def write_genai(_: Workspace, file: Path) -> None:
    """SmolLM2 from the model builder of ONNX Runtime GenAI, with `GroupQueryAttention`."""
    import onnx

    built = file.parent / "built"
    flags = ["-m", SMOLLM2, "-p", "fp32", "-e", "cpu", "--extra_options", "hf_token=false"]
    run_module("onnxruntime_genai.models.builder", [*flags, "-o", built, "-c", built / "cache"])
    onnx.save(onnx.load(built / "model.onnx"), file)


def write_optimised(work: Workspace, file: Path) -> None:
    from onnxruntime.transformers import optimizer

    optimizer.optimize_model(str(work.file("minilm")), "bert").save_model_to_file(str(file))


def write_4bit(work: Workspace, file: Path) -> None:
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization import matmul_nbits_quantizer

    # The export transposes the embedding at run time, and the quantiser takes only constants.
    quantization.quant_pre_process(work.file("smollm2"), file, skip_symbolic_shape=True)
    quantiser = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        onnx.load(file), block_size=32, is_symmetric=True, accuracy_level=4
    )
    quantiser.process()
    onnx.save(quantiser.model.model, file)


def export_for_images(model: Any, file: Path, outputs: dict[str, dict[int, str]]) -> None:
    import torch

    axes = {"x": {0: "batch", 2: "height", 3: "width"}, **outputs}
    example = (torch.from_numpy(photos(1, 320, 320)),)
    names: dict[str, Any] = {"input_names": ["x"], "output_names": list(outputs)}
    torch.onnx.export(model.eval(), example, file, dynamic_axes=axes, dynamo=False, **names)


def write_resnet50(_: Workspace, file: Path) -> None:
    import timm

    model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    export_for_images(model, file, {"logits": {0: "batch"}})


def untrained(name: str, run: Callable[[Any, Any], object]) -> Any:
    """A torchvision model with random weights, whose activations keep their size on photographs."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(name, weights_backbone=None).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        run(model, torch.from_numpy(photos(4, 320, 320)))
    return model.eval()


def write_segmentation(_: Workspace, file: Path) -> None:
    model = untrained("deeplabv3_mobilenet_v3_large", lambda model, x: model(x))
    export_for_images(model, file, {"out": {0: "batch", 2: "height", 3: "width"}})


def write_ssdlite(_: Workspace, file: Path) -> None:
    """Takes one image. As in a trained detector, most anchors are background."""
    import torch

    def run(model: Any, x: Any) -> object:
        return model.head(list(model.backbone(x).values()))

    model = untrained("ssdlite320_mobilenet_v3_large", run)
    with torch.no_grad():
        for level in model.head.classification_head.module_list:
            level[-1].weight.normal_(std=5 / level[-1].in_channels ** 0.5)
            level[-1].bias.view(-1, 91)[:, 0] = 12
    example = ([torch.from_numpy(photos(1, 320, 320, normalise=False)[0])],)
    outputs = ["boxes", "scores", "labels"]
    axes = {"image": {1: "height", 2: "width"}} | {name: {0: "found"} for name in outputs}
    names: dict[str, Any] = {"input_names": ["image"], "output_names": outputs}
    torch.onnx.export(model, example, file, dynamic_axes=axes, dynamo=False, **names)


def photos(batch: int, height: int, width: int, *, normalise: bool = True) -> Any:
    """Seeded crops of the two photographs that come with scikit-learn."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    images, random = load_sample_images().images, np.random.default_rng(0)
    crops = []
    for index in range(batch):
        top, left = random.integers(0, 150, 2)
        crops.append(Image.fromarray(images[index % 2][top:, left:]).resize((width, height)))
    pixels = np.stack([np.asarray(crop) for crop in crops]) / 255
    if normalise:
        pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def token_ids(repository: str, batch: int, length: int) -> Any:
    """Different passages from the English manual that comes with Python."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(length)
    words = " ".join(dict.fromkeys(topics.values())).split()
    texts = [" ".join(words[100 + row * length :][: length + 1]) for row in range(batch)]
    return np.array([tokenizer.encode(text).ids for text in texts], np.int64)


def sentence_feeds(_: Workspace, __: str, batch: int, length: int) -> Feeds:
    """Every sentence but the first is shorter, and padded."""
    mask = np.arange(length) < np.linspace(length, (length + 1) // 2, batch, dtype=int)[:, None]
    ids = token_ids(MINILM, batch, length) * mask
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids * 0}


def empty_past(session: Any, batch: int) -> Feeds:
    return {
        given.name: np.zeros((batch, given.shape[1], 0, HEAD_WIDTH), np.float32)
        for given in session.get_inputs()
        if given.name.startswith("past_key_values")
    }


def past_after(session: Any, feeds: Feeds) -> Feeds:
    names = [output.name for output in session.get_outputs() if output.name.startswith("present")]
    present = zip(names, session.run(names, feeds), strict=True)
    return {name.replace("present", "past_key_values"): value for name, value in present}


def decoder_feeds(work: Workspace, name: str, batch: int, past: int, new: int) -> Feeds:
    session = work.session(name)
    ids = token_ids(DISTILGPT2 if name == "distilgpt2" else SMOLLM2, batch, past + new)

    def step(begin: int, end: int, cache: Feeds) -> Feeds:
        known = cache | {
            "input_ids": ids[:, begin:end].copy(),
            "attention_mask": np.ones((batch, end), np.int64),
            "position_ids": np.tile(np.arange(begin, end), (batch, 1)),
        }
        return {given.name: known[given.name] for given in session.get_inputs()}

    cache = empty_past(session, batch)
    return step(past, past + new, past_after(session, step(0, past, cache)) if past else cache)


def spectrogram_feeds(_: Workspace, __: str, batch: int) -> Feeds:
    """Smooth noise in the range of Whisper's log-mel features, with silence after it."""
    noise = np.random.default_rng(0).normal(size=(batch, 83, 3009))
    smooth = np.lib.stride_tricks.sliding_window_view(noise, (1, 4, 10)).mean((-3, -2, -1))
    features = np.where(np.arange(3000) < 1000, (3 * smooth).clip(-0.7, 1.3), -0.7)
    return {"input_features": features.astype(np.float32)}


def transcript_feeds(work: Workspace, name: str, batch: int, past: int, new: int) -> Feeds:
    """With a past, the merged decoder takes one new token."""
    (heard,) = work.session("whisper_encoder").run(None, work.feeds("whisper_encoder", batch))
    session, ids = work.session(name), token_ids(WHISPER, batch, past + new + 2)

    def step(begin: int, end: int, cache: Feeds) -> Feeds:
        known = cache | {
            "input_ids": ids[:, begin:end].copy(),
            "encoder_hidden_states": heard,
            "use_cache_branch": np.array([begin > 0]),
            "cache_position": np.arange(begin, end),
        }
        return {given.name: known[given.name] for given in session.get_inputs()}

    cache = empty_past(session, batch)
    return step(past, past + new, past_after(session, step(0, past, cache)) if past else cache)


def image_feeds(_: Workspace, name: str, batch: int, height: int, width: int) -> Feeds:
    return {"pixel_values" if name == "detr" else "x": photos(batch, height, width)}


def ssdlite_feeds(_: Workspace, __: str, height: int, width: int) -> Feeds:
    return {"image": photos(1, height, width, normalise=False)[0]}


def phonemes(count: int) -> str:
    return (PHONEMES * (count // len(PHONEMES) + 1))[:count]


def piper_feeds(_: Workspace, __: str, count: int) -> Feeds:
    """Both kinds of noise are off, so that runs can be compared. Piper's own are 0.667 and 0.8."""
    config = json.loads(Path(hf_hub_download(PIPER[0], f"{PIPER[1]}.json")).read_bytes())
    text = "_".join(f"^{phonemes(count)}$")
    ids = np.array([[config["phoneme_id_map"][letter][0] for letter in text]], np.int64)
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([len(text)], np.int64), "scales": scales}


def kokoro_feeds(_: Workspace, __: str, count: int) -> Feeds:
    """The voice is random, so the result is not speech, and is much louder."""
    tokenizer = json.loads(Path(hf_hub_download(KOKORO, "tokenizer.json")).read_bytes())
    ids = [0, *(tokenizer["model"]["vocab"].get(letter, 0) for letter in phonemes(count)), 0]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": np.array([ids], np.int64), "style": style, "speed": np.ones(1, np.float32)}


@dataclass(frozen=True)
class OpenModel:
    write: Callable[[Workspace, Path], None]
    feeds: Callable[..., Feeds]
    sample_sizes: list[tuple[int, ...]]


SENTENCES: list[tuple[int, ...]] = [(1, 12), (1, 128), (3, 37)]  # batch, tokens
STEPS: list[tuple[int, ...]] = [(1, 0, 24), (1, 128, 1), (2, 7, 3)]  # batch, past, new tokens
IMAGES: list[tuple[int, ...]] = [
    (1, 224, 224),
    (2, 160, 200),
    (1, 333, 257),
]  # batch, rows, columns
GENERATION = "text-generation-with-past"

MODELS = {
    "minilm": OpenModel(partial(download, MINILM, "onnx/model.onnx"), sentence_feeds, SENTENCES),
    "minilm_int8": OpenModel(
        partial(download, MINILM, "onnx/model_quantized.onnx"), sentence_feeds, SENTENCES
    ),
    "minilm_optimised": OpenModel(write_optimised, sentence_feeds, SENTENCES),
    "smollm2": OpenModel(partial(write_exported, SMOLLM2, GENERATION), decoder_feeds, STEPS),
    "smollm2_4bit": OpenModel(write_4bit, decoder_feeds, STEPS),
    "smollm2_genai": OpenModel(write_genai, decoder_feeds, [*STEPS[:2], (2, 7, 1)]),
    "distilgpt2": OpenModel(partial(write_exported, DISTILGPT2, GENERATION), decoder_feeds, STEPS),
    "whisper_encoder": OpenModel(write_whisper, spectrogram_feeds, [(1,), (2,)]),
    "whisper_decoder": OpenModel(write_whisper, transcript_feeds, [(1, 0, 4), (1, 20, 1)]),
    "detr": OpenModel(
        partial(write_exported, "facebook/detr-resnet-50", "object-detection"), image_feeds, IMAGES
    ),
    "ssdlite": OpenModel(write_ssdlite, ssdlite_feeds, [(320, 320), (427, 640)]),
    "piper": OpenModel(partial(download, *PIPER), piper_feeds, [(10,), (40,), (91,)]),
    "kokoro": OpenModel(partial(download, KOKORO, "onnx/model.onnx"), kokoro_feeds, [(10,), (40,)]),
    "resnet50": OpenModel(write_resnet50, image_feeds, IMAGES),
    "segmentation": OpenModel(write_segmentation, image_feeds, IMAGES),
}


def write_samples(work: Workspace, name: str) -> None:
    (work.folder / name).mkdir(exist_ok=True)
    for sizes in MODELS[name].sample_sizes:
        file = work.folder / name / f"{'x'.join(map(str, sizes))}.npz"
        np.savez(file, allow_pickle=False, **work.feeds(name, *sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--optimum", type=Path, help="the folder that Optimum is installed in")
    options = parser.parse_args()
    work = Workspace(options.folder.resolve(), options.optimum)
    for name in options.models:
        print(work.file(name), flush=True)
        write_samples(work, name)


if __name__ == "__main__":
    main()
