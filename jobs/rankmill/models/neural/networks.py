"""The networks. None knows a row's place: permuting a list permutes its scores, and padding changes none.

Each takes scaled rows as (lists, places, inputs), and a mask that is None where there is no padding.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import relu, scaled_dot_product_attention

from rankmill.models.neural.scaling import Scaling

_EMBEDDING, _ONE_HOT = 8, 32
_FAR_BELOW = -1e9
_LEANING = 4.0  # added to an attention logit

Stage = tuple[Tensor, Tensor | None]  # scores, and the rows that have one


class Inputs(nn.Module):
    """A row's numbers and categories as one vector. Without embeddings, the commonest categories are one-hot."""

    shifts: Tensor

    def __init__(self, scaling: Scaling, *, embedded: bool) -> None:
        super().__init__()
        self._numbers, counts = scaling.numbers, scaling.counts
        self.register_buffer("shifts", torch.tensor([*accumulate((count + 1 for count in counts), initial=0)][:-1]))
        width = _EMBEDDING if embedded else min(max(counts, default=1), _ONE_HOT) or 1
        rows = torch.cat([torch.zeros(0, width), *(torch.eye(count + 1, width + 1)[:, 1:] for count in counts)])
        self.table = nn.Embedding.from_pretrained(
            0.5 * torch.randn_like(rows) if embedded else rows, freeze=not embedded
        )
        self.size = self._numbers + width * len(counts)

    def forward(self, rows: Tensor) -> Tensor:
        if self.size == self._numbers:
            return rows
        codes = rows[..., self._numbers :].long() + self.shifts
        return torch.cat([rows[..., : self._numbers], self.table(codes).flatten(2)], -1)


class Mlp(nn.Module):
    """Each row beside its list's mean and spread of every input. With `cross`, DCN-v2 layers join the deep ones."""

    def __init__(self, scaling: Scaling, width: int, layers: int, *, cross: bool = False) -> None:
        super().__init__()
        self.inputs, width = Inputs(scaling, embedded=cross), 2 * width
        self.own, self.of_list = nn.Linear(self.inputs.size, width), nn.Linear(2 * self.inputs.size, width, bias=False)
        self.deep = nn.ModuleList(nn.Linear(width, width) for _ in range(layers - 1))
        self.crosses = nn.ModuleList(nn.Linear(width, width) for _ in range(layers * cross))
        self.head = nn.Linear(width * (1 + cross), 1)

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        rows = self.inputs(rows)
        mean = _mean(rows, mask)
        spread = (_mean((rows - mean).square(), mask) + 1e-3).sqrt()
        first = crossed = self.own(rows) + self.of_list(torch.cat([mean, spread], -1))
        hidden = relu(first)
        for layer in self.deep:
            hidden = relu(layer(hidden))
        for layer in self.crosses:
            crossed = crossed + first * layer(crossed)
        return self.head(torch.cat([hidden, crossed], -1) if self.crosses else hidden)[..., 0]


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads, self._each = heads, width // heads
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.digest = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, rows: Tensor, bias: Tensor | None) -> Tensor:
        lists, places = rows.shape[:2]
        parts = self.attend(rows).reshape(lists, places, 3, self._heads, self._each).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        seen = scaled_dot_product_attention(queries, keys, values, bias)
        rows = rows + self.merge(seen.transpose(1, 2).flatten(2))
        return rows + self.digest(rows)


class Transformer(nn.Module):
    """Self-attention over the candidates, with no positional encoding.

    Each categorical input is given to a head, which attends more to the other rows of a row's own category. Clicks are
    too few for attention to find that out by itself. The last head has no such leaning.
    """

    leanings: Tensor

    def __init__(self, scaling: Scaling, width: int, layers: int, heads: int) -> None:
        super().__init__()
        self.inputs, self._numbers = Inputs(scaling, embedded=True), scaling.numbers
        self.embed = nn.Sequential(nn.Linear(self.inputs.size, width), nn.ReLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.head = nn.Linear(width, 1)
        owners = torch.arange(len(scaling.counts)) % max(heads - 1, 1)
        self.register_buffer("leanings", _LEANING * (owners == torch.arange(heads)[:, None]))

    def forward(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        bias = None
        if self.inputs.size > self._numbers:
            codes, places = rows[..., self._numbers :].transpose(1, 2), torch.arange(rows.shape[1], device=rows.device)
            alike = (codes[..., None] == codes.where(codes > 0, -1)[:, :, None]) & (places[:, None] != places)
            bias = (self.leanings @ alike.to(rows.dtype).flatten(2)).reshape(rows.shape[0], -1, *alike.shape[2:])
        if mask is not None:
            padding = (~mask[:, None, None]).to(rows.dtype) * _FAR_BELOW
            bias = padding if bias is None else bias + padding
        rows = self.embed(self.inputs(rows))
        for block in self.blocks:
            rows = block(rows, bias)
        return self.head(rows)[..., 0]


class Network(nn.Module):
    """A model of any kind, from raw features to scores. `shape` is what its card stores."""

    def __init__(self, shape: dict[str, Any], categories: Sequence[int | None]) -> None:
        super().__init__()
        kind, size = shape["kind"], (shape["width"], shape["layers"])
        self.scaling, self._keep = Scaling(categories), shape["keep"]
        self.light = Mlp(self.scaling, *size) if kind == "cascade" else None
        self.main: nn.Module = (
            Mlp(self.scaling, *size, cross=kind == "cross")
            if kind in ("mlp", "cross")
            else Transformer(self.scaling, *size, shape["heads"])
        )

    def forward(self, features: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.rank(self.scaling(features), mask)

    def rank(self, rows: Tensor, mask: Tensor | None) -> Tensor:
        """A cascade's other rows follow those that it kept, in the light model's order."""
        *earlier, (scores, kept) = self.stages(rows, mask)
        if not earlier:
            return scores
        light, dropped = earlier[0][0], ~kept if mask is None else ~kept & mask  # type: ignore[operator]
        floor = scores.masked_fill(~kept, 0).amin(-1, keepdim=True).clamp(max=0) - 1  # type: ignore[operator]
        best_dropped = light.masked_fill(~dropped, _FAR_BELOW).amax(-1, keepdim=True)
        return torch.where(dropped, light - best_dropped + floor, scores)

    def stages(self, rows: Tensor, mask: Tensor | None) -> list[Stage]:
        """What each stage is trained on."""
        if self.light is None:
            return [(self.main(rows, mask), mask)]
        light = self.light(rows, mask)
        ranked, order = (light if mask is None else light.masked_fill(~mask, _FAR_BELOW)).detach().sort(descending=True)
        # Rows that tie with the best one left out are left out too, so that their order cannot matter.
        bar = torch.cat([ranked[:, self._keep :], torch.full_like(ranked[:, :1], _FAR_BELOW)], 1)[:, :1]
        chosen, kept = order[:, : self._keep], ranked[:, : self._keep] > bar
        scores = self.main(rows.gather(1, chosen[..., None].expand(-1, -1, rows.shape[2])), kept)
        blank = torch.zeros_like(light)
        return [(light, mask), (blank.scatter(1, chosen, scores), blank.scatter(1, chosen, kept.to(blank.dtype)) > 0)]


def _mean(rows: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return rows.mean(1, keepdim=True)
    return (mask / mask.sum(1, keepdim=True)).to(rows.dtype)[:, None] @ rows
