"""A small GPT over characters: pre-norm, with tied embeddings and no biases.

The activation under test is the one in each block's feed-forward layer.

Shapes: B is the batch, T the positions, C the width, and H the heads.
"""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional

# GPT-2 draws its initial weights with this standard deviation, and has this width.
_GPT2_STD = 0.02
_GPT2_WIDTH = 768


def _matrix_std(width: int) -> float:
    """Return the standard deviation of a block's initial weights."""
    # At GPT-2's standard deviation, a narrow model's activations would get inputs so small that
    # any smooth activation is nearly linear. Scale it to keep GPT-2's input variance.
    return _GPT2_STD * (_GPT2_WIDTH / width) ** 0.5


class Attention(nn.Module):
    """Causal multi-head self-attention: each position sees only itself and earlier positions."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width, bias=False)  # query, key and value together
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.project(x).unflatten(2, (3, self.heads, -1))  # [B, T, 3, H, C/H]
        query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))  # [B, H, T, C/H]
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return self.out(mixed.transpose(1, 2).flatten(2))  # [B, T, C]


class FeedForward(nn.Module):
    """Computes out(act(up(x))), or if gated, out(act(up(x)) * gated(x)) as in Shazeer (2020)."""

    def __init__(
        self, width: int, hidden: int, gated: bool, activation: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias=False)
        self.activation = activation(hidden)
        self.gated = nn.Linear(width, hidden, bias=False) if gated else None
        self.out = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        # An activation with a parameter for each unit, such as nn.PReLU, expects units on axis 1.
        tokens = x.flatten(0, 1)  # [B*T, C]
        hidden = self.activation(self.up(tokens))  # [B*T, hidden]
        if self.gated is not None:
            hidden = hidden * self.gated(tokens)
        return self.out(hidden).view_as(x)


class Block(nn.Module):
    """Attention and then a feed-forward layer, each with a layer norm and a skip connection."""

    def __init__(self, width: int, attention: Attention, feed_forward: FeedForward) -> None:
        super().__init__()
        self.first_norm = nn.LayerNorm(width, bias=False)
        self.attention = attention
        self.second_norm = nn.LayerNorm(width, bias=False)
        self.feed_forward = feed_forward

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.first_norm(x))
        return x + self.feed_forward(self.second_norm(x))


class GPT(nn.Module):
    """The language model. `activation(width)` must return a new activation layer."""

    def __init__(
        self,
        activation: Callable[[int], nn.Module],
        vocabulary: int,
        context: int = 64,
        layers: int = 4,
        heads: int = 4,
        width: int = 128,
        hidden: int = 512,
        gated: bool = False,
    ) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, width)
        self.positions = nn.Embedding(context, width)
        blocks = []
        for _ in range(layers):
            attention = Attention(width, heads)
            feed_forward = FeedForward(width, hidden, gated, activation)
            blocks.append(Block(width, attention, feed_forward))
        self.blocks = nn.Sequential(*blocks)
        self.norm = nn.LayerNorm(width, bias=False)
        self._initialise(blocks, width)

    def _initialise(self, blocks: list[Block], width: int) -> None:
        nn.init.normal_(self.tokens.weight, std=_GPT2_STD)
        nn.init.normal_(self.positions.weight, std=_GPT2_STD)

        std = _matrix_std(width)
        # Each block adds to the residual stream twice. Keep its variance from growing with depth.
        residual_std = std / (2 * len(blocks)) ** 0.5
        for block in blocks:
            nn.init.normal_(block.attention.project.weight, std=std)
            nn.init.normal_(block.feed_forward.up.weight, std=std)
            if block.feed_forward.gated is not None:
                nn.init.normal_(block.feed_forward.gated.weight, std=std)
            nn.init.normal_(block.attention.out.weight, std=residual_std)
            nn.init.normal_(block.feed_forward.out.weight, std=residual_std)

    def add_gates(self, hidden: int, activation: Callable[[int], nn.Module]) -> None:
        """Replace each plain feed-forward layer with a gated one of the smaller width `hidden`.

        The units that remain keep their initial weights. Only the second projection is new.
        """
        width = self.tokens.embedding_dim
        for block in self._blocks():
            plain = block.feed_forward
            block.feed_forward = FeedForward(width, hidden, gated=True, activation=activation)
            block.feed_forward.up.weight.data.copy_(plain.up.weight.data[:hidden])
            block.feed_forward.out.weight.data.copy_(plain.out.weight.data[:, :hidden])
        for gate in self.gates():
            nn.init.normal_(gate.weight, std=_matrix_std(width))

    def gates(self) -> list[nn.Linear]:
        """Return the second projection of each gated feed-forward layer."""
        layers = [block.feed_forward.gated for block in self._blocks()]
        return [layer for layer in layers if layer is not None]

    def _blocks(self) -> list[Block]:
        return [block for block in self.blocks if isinstance(block, Block)]

    def forward(self, ids: Tensor) -> Tensor:
        """Map [B, T] character ids to [B, T, vocabulary] logits for each next character."""
        x = self.tokens(ids) + self.positions.weight[: ids.shape[1]]  # [B, T, C]
        x = self.norm(self.blocks(x))
        return functional.linear(x, self.tokens.weight)  # the output layer shares the embeddings
