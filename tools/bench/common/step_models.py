"""The models whose whole training steps are timed, with random batches."""

import dataclasses
import functools
import importlib
import itertools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from common.language_models import smollm2
from common.other_models import NETWORKS, Network
from common.runs import EXAMPLES
from common.unets import DiffusionUNet, VolumeUNet

_WIDTH, _HEADS, _LAYERS, _TOKENS, _BATCH = 384, 12, 6, 128, 8
# What padding each batch to its longest sentence, and then to a multiple of 16, might give.
_PADDED_LENGTHS = (128, 96, 112, 80)
_ANY_LENGTHS = tuple(_TOKENS - 37 * step % 64 for step in range(24))
_SGD = functools.partial(torch.optim.SGD, lr=0.01)


def _classification_loss(model: Any, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(model(x), labels)


@dataclasses.dataclass
class Workload:
    model: nn.Module
    batches: list[tuple[torch.Tensor, ...]]
    loss: Callable[..., torch.Tensor] = _classification_loss
    optimizer: Callable[..., torch.optim.Optimizer] = _SGD

    @property
    def has_images(self) -> bool:
        return self.batches[0][0].dim() in {4, 5}

    def channels_last(self) -> "Workload":
        is_3d = self.batches[0][0].dim() == 5
        layout: Any = {"memory_format": torch.channels_last_3d if is_3d else torch.channels_last}
        batches: Any = [(x.contiguous(**layout), *others) for x, *others in self.batches]
        return dataclasses.replace(self, model=self.model.to(**layout), batches=batches)

    def make_step(
        self, backend: str | None = None, compile_optimizer: bool = False, autocast: bool = False
    ) -> Callable[[], float]:
        """Each call takes a step on the next batch."""
        optimizer = self.optimizer(self.model.parameters())
        forward: Any = torch.compile(self.model, backend=backend) if backend else self.model
        update: Any = optimizer.step
        if backend and compile_optimizer:
            update = torch.compile(update, backend=backend)
        batches = itertools.cycle(self.batches)

        def step() -> float:
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
                loss = self.loss(forward, *next(batches))
            loss.backward()
            update()
            return loss.item()

        return step


def _classifier(model: nn.Module, shape: tuple[int, ...], classes: int) -> Workload:
    return Workload(model, [(torch.randn(shape), torch.randint(classes, shape[:1]))])


def _lenet() -> Workload:
    sys.path.insert(0, str(EXAMPLES))
    return _classifier(importlib.import_module("lenet").model(), (64, 1, 32, 32), 10)


def _vision(name: str) -> Workload:
    import torchvision

    return _classifier(torchvision.models.get_model(name), (_BATCH, 3, 224, 224), 1000)


class _Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, 0, "gelu", batch_first=True)
        self.layers = nn.TransformerEncoder(layer, _LAYERS)
        self.head = nn.Linear(_WIDTH, 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.layers(x).mean(1))
        return logits


def _bert(lengths: tuple[int, ...]) -> Workload:
    transformers = importlib.import_module("transformers")
    config = transformers.BertConfig(
        hidden_size=_WIDTH,
        num_hidden_layers=_LAYERS,
        num_attention_heads=_HEADS,
        intermediate_size=4 * _WIDTH,
    )
    batches: list[tuple[torch.Tensor, ...]] = []
    for tokens in lengths:
        mask = torch.arange(tokens) < torch.randint(tokens // 2, tokens + 1, (_BATCH, 1))
        ids = torch.randint(1, config.vocab_size, mask.shape) * mask
        batches.append((ids, mask.long(), torch.randint(2, (_BATCH,))))
    return Workload(
        transformers.BertForSequenceClassification(config),
        batches,
        lambda model, ids, mask, labels: model(ids, attention_mask=mask, labels=labels).loss,
        functools.partial(torch.optim.AdamW, lr=5e-5),
    )


class _Gru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru, self.head = nn.GRU(64, 128, num_layers=2, batch_first=True), nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.gru(x)[0][:, -1])
        return logits


class _LstmLanguageModel(nn.Module):
    """Zaremba's medium model for the Penn Treebank, as in PyTorch's word_language_model example."""

    WORDS, WIDTH = 10_000, 650

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(self.WORDS, self.WIDTH), nn.Dropout(0.5)
        self.lstm = nn.LSTM(self.WIDTH, self.WIDTH, num_layers=2, dropout=0.5)
        self.decoder = nn.Linear(self.WIDTH, self.WORDS)

    def forward(self, words: torch.Tensor, *state: torch.Tensor) -> tuple[torch.Tensor, Any]:
        y, state = self.lstm(self.dropout(self.embedding(words)), state)
        return functional.log_softmax(self.decoder(self.dropout(y)).flatten(0, 1), 1), state


def _lstm_language_model() -> Workload:
    model = _LstmLanguageModel()
    words, state = torch.randint(model.WORDS, (36, 20)), torch.randn(2, 2, 20, model.WIDTH) / 4

    def loss(forward: Any, words: torch.Tensor, *state: torch.Tensor) -> torch.Tensor:
        return functional.nll_loss(forward(words[:-1], *state)[0], words[1:].flatten())

    return Workload(model, [(words, *state)], loss, functools.partial(torch.optim.SGD, lr=0.1))


def _changing_images() -> Workload:
    """ResNet-18 on batches that are each padded to their own largest image."""
    sizes = torch.randint(97, 129, (12, 2)).tolist()
    batches: Any = [
        (torch.randn(_BATCH, 3, *size), torch.randint(1000, (_BATCH,))) for size in sizes
    ]
    return dataclasses.replace(_vision("resnet18"), batches=batches)


def _volumes() -> Workload:
    """A small 3-D network."""
    model = nn.Sequential(
        *(nn.Conv3d(1, 8, 3, padding=1), nn.ReLU(), nn.MaxPool3d(2)),
        *(nn.Conv3d(8, 8, 3, padding=1), nn.ReLU(), nn.Upsample(scale_factor=2, mode="trilinear")),
        nn.Conv3d(8, 2, 1),
    )
    return Workload(model, [(torch.randn(2, 1, 32, 32, 32), torch.randint(2, (2, 32, 32, 32)))])


def _unet_3d() -> Workload:
    batch = torch.randn(2, 1, 32, 32, 32), torch.randint(3, (2, 32, 32, 32))
    return Workload(VolumeUNet(classes=3), [batch])


def _diffusion() -> Workload:
    images, noise = torch.randn(2, _BATCH, 3, 32, 32)
    return Workload(
        DiffusionUNet(),
        [(images, torch.randint(1000, (_BATCH,)), noise)],
        lambda model, x, steps, noise: functional.mse_loss(model(x, steps), noise),
    )


class _LowRank(nn.Module):
    def __init__(self, frozen: nn.Linear, rank: int = 8) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = nn.Linear(frozen.in_features, rank, bias=False)
        self.up = nn.Linear(rank, frozen.out_features, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = self.frozen(x) + 2 * self.up(self.down(x))
        return y


def _smollm2_lora() -> Workload:
    """SmolLM2-135M's sizes, with LoRA on the queries and values."""
    transformers = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for layer in model.model.layers:
        attention = layer.self_attn
        attention.q_proj, attention.v_proj = _LowRank(attention.q_proj), _LowRank(attention.v_proj)
    return Workload(
        model,
        [(torch.randint(config.vocab_size, (1, _TOKENS)),)],
        lambda forward, ids: forward(ids, labels=ids).loss,
        functools.partial(torch.optim.AdamW, lr=1e-4),
    )


def _efficientnet() -> Workload:
    """Its step takes about 0.3 s on two cores, and has nearly 400 subgraphs."""
    import torchvision

    return _classifier(torchvision.models.efficientnet_b0(), (4, 3, 160, 160), 1000)


def _other(network: Network) -> Workload:
    model, inputs = network.build(), network.inputs(network.training_batch).values()
    with torch.no_grad():
        *rows, classes = model(*inputs).shape

    def loss(forward: Any, *batch: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(forward(*batch[:-1]).flatten(0, -2), batch[-1].flatten())

    return Workload(model, [(*inputs, torch.randint(classes, rows))], loss)


MODELS: dict[str, Callable[[], Workload]] = {
    "logistic_regression": lambda: _classifier(nn.Linear(784, 10), (64, 784), 10),
    "lenet": _lenet,
    "resnet18": functools.partial(_vision, "resnet18"),
    "mobilenet_v2": functools.partial(_vision, "mobilenet_v2"),
    "efficientnet_b0": _efficientnet,
    "gru": lambda: _classifier(_Gru(), (32, 50, 64), 10),
    "lstm_lm": _lstm_language_model,
    "resnet18_any_size": _changing_images,
    "volumes": _volumes,
    "unet_3d": _unet_3d,
    "diffusion_unet": _diffusion,
    "smollm2_lora": _smollm2_lora,
    "swin_t": functools.partial(_vision, "swin_t"),
    "encoder": lambda: _classifier(_Encoder(), (_BATCH, _TOKENS, _WIDTH), 2),
    "bert": functools.partial(_bert, _PADDED_LENGTHS),
    "bert_any_length": functools.partial(_bert, _ANY_LENGTHS),
    "smollm2_trainer": lambda: Workload(*smollm2(lora=False)),
    "smollm2_trainer_lora": lambda: Workload(*smollm2(lora=True)),
    **{name: functools.partial(_other, network) for name, network in NETWORKS.items()},
}
