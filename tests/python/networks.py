"""Small models that between them use most kinds of operator."""

import torch
from torch import nn


def convnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(8 * 4 * 4, 5),
    )


def trainer(model=None, optimizer=torch.optim.SGD, batch=4, **options):
    """A function that takes one step and returns the loss. It has `model` and `optimizer`."""
    torch.manual_seed(0)
    model = model or convnet()
    optimizer = optimizer(model.parameters(), lr=0.01, **options)
    images, labels = torch.randn(batch, 3, 8, 8), torch.randint(5, (batch,))

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    step.model, step.optimizer = model, optimizer
    return step


def tiny_bert():
    from transformers import BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    return BertForSequenceClassification(BertConfig(vocab_size=50, num_hidden_layers=1, **sizes))


def flat_gradients(loss, model):
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])


class Branches(nn.Module):
    """A residual, a depthwise convolution and a concatenation, for images of any size."""

    def __init__(self, dropout=0.0):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU6(True))
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.side = nn.Conv2d(8, 4, 1)
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(dropout), nn.Linear(12, 5)
        )

    def forward(self, x):
        x = nn.functional.max_pool2d(self.stem(x), 2)
        y = self.depthwise(x)
        y += x
        return self.head(torch.cat([y.relu_(), self.side(x)], 1))
