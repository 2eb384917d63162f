"""Two networks as a user might write them. No kernel is tuned for their shapes."""

import torch
from torch import Tensor, nn


def vgg(activation, shape, classes):
    """Convolutions with biases, max-pooling and a dense head."""
    layers, channels = [], shape[0]
    for width in (32, 64, 128):
        layers += [nn.Conv2d(channels, width, 3, padding=1), activation(width)]
        layers += [nn.Conv2d(width, width, 3, padding=1), activation(width), nn.MaxPool2d(2)]
        channels = width
    features = channels * (shape[1] // 8) * (shape[2] // 8)
    head = [nn.Flatten(), nn.Linear(features, 256), activation(256), nn.Linear(256, classes)]
    return nn.Sequential(*layers, *head)


class _Encoder(nn.Module):
    def __init__(self, activation, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            activation(),
            nn.Linear(4 * width, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, width = x.shape
        parts = self.qkv(self.norm(x)).chunk(3, dim=-1)
        q, k, v = (part.view(batch, tokens, self.heads, -1).transpose(1, 2) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, tokens, width))
        return x + self.mlp(x)


class ViT(nn.Module):
    """A vision transformer on patches of 4 × 4, with a class token."""

    def __init__(self, activation, shape, classes, width: int = 96) -> None:
        super().__init__()
        self.patches = nn.Conv2d(shape[0], width, 4, stride=4)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, shape[1] * shape[2] // 16 + 1, width))
        self.blocks = nn.Sequential(*(_Encoder(activation, width, 3) for _ in range(4)))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, classes))

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(len(x), -1, -1), x], dim=1) + self.positions
        return self.head(self.blocks(x)[:, 0])
