"""Speech, segmentation and recurrent networks, and Inception, for training and for conversion."""

import dataclasses
import importlib
from collections.abc import Callable

import torch
from torch import nn

Inputs = dict[str, torch.Tensor]
_WORDS, _WIDTH = 10_000, 512


@dataclasses.dataclass
class Network:
    build: Callable[[], nn.Module]  # With random weights. It returns logits, with classes last.
    inputs: Callable[[int], Inputs]  # Takes the batch size.
    training_batch: int


class _Logits(nn.Module):
    def __init__(self, model: nn.Module, run: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.run(self.model, *inputs)


def _whisper() -> nn.Module:
    """Whisper tiny, on ten seconds of sound."""
    transformers = importlib.import_module("transformers")
    config = transformers.WhisperConfig(max_source_positions=500, use_cache=False)
    model = transformers.WhisperForConditionalGeneration(config)
    return _Logits(model, lambda m, mel, ids: m(mel, decoder_input_ids=ids).logits)


def _wav2vec2() -> nn.Module:
    """The base size. Masking and layer drop are drawn outside PyTorch, so they are off."""
    transformers = importlib.import_module("transformers")
    config = transformers.Wav2Vec2Config(mask_time_prob=0, layerdrop=0)
    return _Logits(transformers.Wav2Vec2ForCTC(config), lambda m, sound: m(sound).logits)


def _inception() -> nn.Module:
    import torchvision

    model: nn.Module = torchvision.models.inception_v3(aux_logits=False, init_weights=False)
    return model


def _deeplab() -> nn.Module:
    import torchvision

    model = torchvision.models.segmentation.deeplabv3_resnet50(weights_backbone=None)
    return _Logits(model, lambda m, x: m(x)["out"].permute(0, 2, 3, 1))


class _LstmLanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_WORDS, _WIDTH)
        self.lstm = nn.LSTM(_WIDTH, _WIDTH, num_layers=2, batch_first=True)
        self.head = nn.Linear(_WIDTH, _WORDS)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.lstm(self.words(ids))[0])
        return logits


NETWORKS = {
    "whisper": Network(
        _whisper,
        lambda n: {"mel": torch.randn(n, 80, 1000), "ids": torch.randint(50_000, (n, 32))},
        2,
    ),
    "wav2vec2": Network(_wav2vec2, lambda n: {"sound": torch.randn(n, 32_000)}, 2),
    "inception_v3": Network(_inception, lambda n: {"x": torch.randn(n, 3, 299, 299)}, 4),
    "deeplab_v3": Network(_deeplab, lambda n: {"x": torch.randn(n, 3, 160, 160)}, 2),
    "lstm": Network(_LstmLanguageModel, lambda n: {"ids": torch.randint(_WORDS, (n, 35))}, 20),
}
