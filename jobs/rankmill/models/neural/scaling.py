"""Scaling and missing values, fitted on the training window and stored as the network's first layer."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor, nn

_KNOTS = 17
_MOST_ROWS = 100_000
_LARGEST = 1e37  # differences of two such values are still float32


class Scaling(nn.Module):
    """Maps each number along its training quantiles to about a standard normal, and holds it within their range.

    A null becomes 0, with a flag if training saw nulls there. A category becomes its code + 1, and 0 if it is unknown.
    """

    knots: Tensor
    widths: Tensor
    steps: Tensor
    lowest: Tensor
    flagged: Tensor

    def __init__(self, categories: Sequence[int | None]) -> None:
        """`categories` has each input's number of categories, or None for a number."""
        super().__init__()
        self._numbers = [column for column, count in enumerate(categories) if count is None]
        self._codes = [column for column, count in enumerate(categories) if count is not None]
        self.counts = [count for count in categories if count is not None]
        count = len(self._numbers)
        for name, fill in {"knots": 0.0, "widths": 1.0, "steps": 0.0}.items():
            self.register_buffer(name, torch.full((count, _KNOTS - 1), fill))
        for name in ("lowest", "flagged"):
            self.register_buffer(name, torch.zeros(count))
        self.numbers = 2 * count  # the scaled values and their flags come first in the output

    def fit(self, features: np.ndarray) -> None:
        sample = features[:: len(features) // _MOST_ROWS + 1]
        for number, column in enumerate(self._numbers):
            values = np.sort(sample[~np.isnan(sample[:, column]), column].clip(-_LARGEST, _LARGEST))
            self.flagged[number] = len(values) < len(sample)
            if not len(values):
                continue
            # Evenly spaced on the normal scale, so that the tails, where the best items lie, keep their detail.
            places = ndtr(np.linspace(-3, 3, _KNOTS))
            knots = np.unique(values[(places * (len(values) - 1)).round().astype(int)])
            knots = np.unique(values[[0, -1]]) if len(knots) == 1 else knots  # nearly constant, such as a rare flag
            ranks = (np.searchsorted(values, knots) + np.searchsorted(values, knots, "right")) / 2
            targets, used = ndtri(ranks / len(values)), len(knots) - 1
            self.lowest[number] = float(targets[0])
            self.knots[number, :used] = torch.from_numpy(knots[:-1])
            self.widths[number, :used] = torch.from_numpy(np.diff(knots)).clamp(min=1e-30)
            self.steps[number, :used] = torch.from_numpy(np.diff(targets))

    def forward(self, features: Tensor) -> Tensor:
        parts = []
        if self._numbers:
            values = features[..., self._numbers]
            passed = ((values[..., None] - self.knots) / self.widths).clamp(0, 1)
            missing = values.isnan()
            parts += [(self.lowest + (passed * self.steps).sum(-1)).masked_fill(missing, 0), missing * self.flagged]
        if self._codes:
            codes, counts = features[..., self._codes], torch.tensor(self.counts, device=features.device)
            parts.append((codes + 1).masked_fill(~((codes >= 0) & (codes < counts)), 0))
        return torch.cat(parts, -1)
