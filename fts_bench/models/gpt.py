"""A small pre-norm transformer over characters, with tied embeddings and no bias.

Shapes: B windows, T positions, C channels, H heads.
"""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

Factory = Callable[[int], nn.Module]
# GPT-2 draws its initial weights with this standard deviation, at this width.
_GPT2_STD, _GPT2_WIDTH = 0.02, 768


class CausalSelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # [B, T, 3C] to three of [B, H, T, C / H]
        parts = self.project(x).unflatten(2, (3, self.heads, -1)).unbind(2)
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))


class FeedForward(nn.Module):
    """act(xW) U, or (act(xW) * xV) U if gated (Shazeer, 2020)."""

    def __init__(self, width: int, hidden: int, gated: bool, activation: Factory) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias=False)
        self.activation = activation(hidden)
        self.gated = nn.Linear(width, hidden, bias=False) if gated else None
        self.out = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)  # [BT, C], since a value for each unit goes along axis 1
        hidden = self.activation(self.up(rows))
        return self.out(hidden if self.gated is None else hidden * self.gated(rows)).view_as(x)


class Block(nn.Module):
    def __init__(
        self, width: int, attention: CausalSelfAttention, feed_forward: FeedForward
    ) -> None:
        super().__init__()
        self.first_norm, self.attention = nn.LayerNorm(width, bias=False), attention
        self.second_norm, self.feed_forward = nn.LayerNorm(width, bias=False), feed_forward

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.first_norm(x))
        return x + self.feed_forward(self.second_norm(x))


class GPT(nn.Module):
    def __init__(
        self,
        activation: Factory,
        vocabulary: int,
        context: int = 64,
        layers: int = 4,
        heads: int = 4,
        width: int = 128,
        hidden: int = 512,
        gated: bool = False,
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        blocks = [
            Block(
                width,
                CausalSelfAttention(width, heads),
                FeedForward(width, hidden, gated, activation),
            )
            for _ in range(layers)
        ]
        self.blocks, self.norm = nn.Sequential(*blocks), nn.LayerNorm(width, bias=False)

        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=_GPT2_STD)
        # Unscaled, a narrow block would feed its activation inputs so small that a smooth one
        # is nearly linear.
        std = _GPT2_STD * (_GPT2_WIDTH / width) ** 0.5
        for block in blocks:
            attention, feed_forward = block.attention, block.feed_forward
            for linear in filter(None, (attention.project, feed_forward.up, feed_forward.gated)):
                nn.init.normal_(linear.weight, std=std)
            # These add to the residual stream, whose variance would grow with their number.
            for linear in (attention.out, feed_forward.out):
                nn.init.normal_(linear.weight, std=std / (2 * layers) ** 0.5)

    def forward(self, ids: Tensor) -> Tensor:
        """[B, T] ids to [B, T, vocabulary] logits, each for the character that follows."""
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]
        return functional.linear(self.norm(self.blocks(x)), self.tokens.weight)
