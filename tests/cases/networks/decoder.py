import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, activation, shape, classes):
        super().__init__()
        self.embed, self.query = nn.Linear(1, 16), nn.Parameter(torch.randn(1, 1, 16))
        layer = nn.TransformerDecoderLayer(16, 2, 32, 0.0, activation(), batch_first=True)
        self.decoder = nn.TransformerDecoder(layer, 2)
        self.head = nn.Sequential(nn.Linear(16, 16), activation(), nn.Linear(16, classes))

    def forward(self, x):
        return self.head(
            self.decoder(self.query.expand(len(x), -1, -1), self.embed(x[..., None]))[:, 0]
        )
