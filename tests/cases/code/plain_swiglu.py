"""Trains a SwiGLU GPT in plain PyTorch, by the recipe in docs/networks.md.

It imports nothing from fts_bench, so that it can check a gated run from end to end.
"""

import math

import numpy as np
import torch
from torch.nn import functional as F


def logits(weights, ids, layers, heads):
    batch, length = ids.shape
    x = weights["tokens.weight"][ids] + weights["positions.weight"]
    width = x.shape[-1]
    future = torch.ones(length, length, dtype=torch.bool).triu(1)
    for layer in range(layers):

        def weight(name, layer=layer):
            return weights[f"blocks.{layer}.{name}.weight"]

        h = F.layer_norm(x, (width,), weight("first_norm"))
        parts = (h @ weight("attention.project").T).split(width, dim=-1)
        q, k, v = (part.view(batch, length, heads, -1).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(2, 3) / math.sqrt(width / heads)
        mixed = scores.masked_fill(future, -math.inf).softmax(-1) @ v
        x = x + mixed.transpose(1, 2).reshape(x.shape) @ weight("attention.out").T

        h = F.layer_norm(x, (width,), weight("second_norm"))
        hidden = F.silu(h @ weight("feed_forward.up").T) * (h @ weight("feed_forward.gated").T)
        x = x + hidden @ weight("feed_forward.out").T
    return F.layer_norm(x, (width,), weights["norm.weight"]) @ weights["tokens.weight"].T


def final_loss(text, initial_weights, layers, heads, context, seed, steps, lr):
    """Return the loss on the text's last tenth. The steps must be under 200, and in one epoch."""
    alphabet = sorted(set(text))
    ids = torch.tensor([alphabet.index(character) for character in text])
    train, test = ids[: int(0.9 * len(ids))], ids[int(0.9 * len(ids)) :]
    weights = {name: tensor.clone().requires_grad_() for name, tensor in initial_weights.items()}

    def loss(part, starts):
        windows = torch.stack([part[start : start + context + 1] for start in starts])
        predicted = logits(weights, windows[:, :-1], layers, heads)
        return F.cross_entropy(predicted.flatten(0, 1), windows[:, 1:].flatten())

    matrices = [tensor for tensor in weights.values() if tensor.dim() == 2]
    norms = [tensor for tensor in weights.values() if tensor.dim() == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": norms, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99))

    random = np.random.RandomState(np.random.PCG64((seed, 1, 0)))
    last_start = ((len(train) - 1) // context - 1) * context
    warmup = steps // 2
    for step in range(steps):
        cosine = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        for group in optimizer.param_groups:
            group["lr"] = lr * ((step + 1) / warmup if step < warmup else 0.1 + 0.9 * cosine)
        optimizer.zero_grad()
        loss(train, random.randint(last_start + 1, size=12, dtype=np.int64)).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1)
        optimizer.step()
    return loss(test, range(0, len(test) - context, context)).item()
