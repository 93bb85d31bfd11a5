"""Small, randomly initialised members of the model families that people export."""

import warnings

import torch
import torchvision.models as vision
from torch import nn
from torch.nn import functional


class UNet(nn.Module):
    """Has every kind of upsampling and of norm that U-Nets use."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"),
            nn.InstanceNorm2d(8, affine=True),
            nn.LeakyReLU(0.2),
        )
        self.down = nn.Sequential(
            nn.MaxPool2d(2), nn.Conv2d(8, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.SiLU()
        )
        self.up = nn.ConvTranspose2d(16, 8, 3, stride=2, padding=1, output_padding=1)
        self.last = nn.Conv2d(8 + 8 + 16 + 16, 2, 1)

    def forward(self, x):
        skip = self.first(x)
        low = self.down(skip)
        rest = [0, skip.shape[3] % 2, 0, skip.shape[2] % 2]
        ways = [
            functional.pad(self.up(low), rest),
            functional.pad(functional.interpolate(low, scale_factor=2.0), rest, mode="replicate"),
            functional.interpolate(low, skip.shape[2:], mode="bilinear", align_corners=True),
        ]
        return self.last(torch.cat([skip, *ways], 1)).softmax(1)


class Encoder(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        return self.model(input_ids=ids, attention_mask=mask)[0]


def image(size, width=None):
    return (torch.randn(1, 3, size, width or size),)


def text(name, **sizes):
    import transformers  # Imported late, as that takes seconds.

    kind = getattr(transformers, name)
    model = kind(kind.config_class(vocab_size=50, use_cache=False, initializer_range=0.2, **sizes))
    mask = torch.ones(2, 12, dtype=torch.int64)
    mask[1, 9:] = 0
    return Encoder(model), (torch.randint(50, (2, 12)), mask)


LAYERS = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
BLOCKS = [[1, 8, 1, 1], [4, 16, 2, 2]]


def mobilenet_v3():
    block = vision.mobilenetv3.InvertedResidualConfig
    blocks = [block(8, 3, 16, 8, True, "RE", 1, 1, 1), block(8, 5, 24, 16, True, "HS", 2, 1, 1)]
    return vision.MobileNetV3(blocks, 32, 10), image(32)


def efficientnet():
    stage = vision.efficientnet
    blocks = [stage.FusedMBConvConfig(2, 3, 1, 8, 8, 1), stage.MBConvConfig(4, 5, 2, 8, 16, 2)]
    return vision.EfficientNet(blocks, 0.2, num_classes=10), image(32)


def convnext():
    block = vision.convnext.CNBlockConfig
    return vision.ConvNeXt([block(8, 16, 1), block(16, None, 1)], 0, 1.0, 10), image(32)


FAMILIES = {
    "resnet": lambda: (vision.ResNet(vision.resnet.BasicBlock, [1, 1, 1, 1], 10), image(32)),
    "mobilenet_v2": lambda: (vision.MobileNetV2(10, 1.0, BLOCKS), image(32)),
    "mobilenet_v3": mobilenet_v3,
    "efficientnet": efficientnet,
    "convnext": convnext,
    "densenet": lambda: (vision.DenseNet(4, (2, 2), 8, num_classes=10), image(32)),
    "shufflenet": lambda: (vision.ShuffleNetV2([2, 1, 1], [8, 16, 24, 32, 32], 10), image(32)),
    "squeezenet": lambda: (vision.SqueezeNet("1_1", 10), image(48)),
    "googlenet": lambda: (vision.GoogLeNet(10, False, True, init_weights=False), image(48)),
    "swin": lambda: (
        vision.SwinTransformer([4, 4], 8, [2, 2], [2, 2], [3, 3], num_classes=10),
        image(32),
    ),
    "vit": lambda: (vision.VisionTransformer(32, 8, 2, 4, 32, 48, num_classes=10), image(32)),
    "unet": lambda: (UNet(), image(17, 21)),
    "bert": lambda: text("BertModel", **LAYERS),
    "gpt2": lambda: text("GPT2LMHeadModel", n_embd=32, n_layer=2, n_head=4, n_positions=16),
    "llama": lambda: text("LlamaModel", num_key_value_heads=2, **LAYERS),
}


def make(family):
    """The model in eval mode, and its inputs. No weight or statistic keeps a trivial value."""
    torch.manual_seed(0)
    model, inputs = FAMILIES[family]()
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point() and tensor.min() == tensor.max():
                tensor += 0.2 * (torch.rand_like if "var" in name else torch.randn_like)(tensor)
    return model.eval(), inputs


def export(model, inputs, path, **options):
    """Exports in float32, and returns the result in float64."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        names = [f"x{i}" for i in range(len(inputs))]
        torch.onnx.export(model, inputs, path, input_names=names, verbose=False, **options)
    with torch.no_grad():
        return model.double()(*(x.double() if x.is_floating_point() else x for x in inputs)).numpy()
