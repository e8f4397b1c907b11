"""Lists as batches for a network: scaled once, and grouped by length so that there is next to no padding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rankmill.models.neural.networks import Network
from rankmill.models.neural.scaling import Scaling
from rankmill.ranking.lists import Lists

_SCALED_AT_ONCE = 1 << 11


class Batch(NamedTuple):
    rows: Tensor
    gains: Tensor
    propensities: Tensor
    mask: Tensor | None
    source: Tensor  # each place's row of the lists


class Batches:
    """The lists stay in the host's memory, and each batch goes to the scaling's device as it is needed."""

    def __init__(self, lists: Lists, scaling: Scaling, gains: np.ndarray, batch_rows: int, *, corrected: bool) -> None:
        self._sizes, self._offsets, self._batch_rows, self._device = (
            lists.sizes,
            lists.offsets,
            batch_rows,
            scaling.knots.device,
        )
        self._rows = torch.empty(len(lists.labels), scaling.numbers + len(scaling.counts))
        for block, scaled in zip(
            torch.from_numpy(lists.features).split(_SCALED_AT_ONCE), self._rows.split(_SCALED_AT_ONCE), strict=True
        ):
            scaled.copy_(scaling(block.to(self._device)))
        propensities = lists.propensities if corrected else np.ones_like(lists.propensities)
        self._targets = torch.from_numpy(np.stack([gains[lists.labels], propensities], 1, dtype=np.float32))

    def of(self, start: int, stop: int, random: np.random.Generator | None = None) -> Iterator[Batch]:
        """Lists `start` to `stop`, each once. With `random`, both a batch's lists and the batches' order are drawn."""
        chosen = np.arange(start, stop) if random is None else start + random.permutation(stop - start)
        chosen = chosen[np.argsort(self._sizes[chosen], kind="stable")]
        sizes, bounds = self._sizes[chosen], [0]
        while (first := bounds[-1]) < len(chosen):
            ahead = sizes[first : first + self._batch_rows // sizes[first]]
            bounds.append(first + max(int((ahead * np.arange(1, len(ahead) + 1) <= self._batch_rows).sum()), 1))
        for number in range(len(bounds) - 1) if random is None else random.permutation(len(bounds) - 1):
            own = slice(bounds[number], bounds[number + 1])
            places, last = np.arange(sizes[own][-1]), sizes[own, None] - 1
            source = torch.from_numpy(self._offsets[chosen[own], None] + np.minimum(places, last))
            rows, targets = (
                table.index_select(0, source.ravel()).unflatten(0, source.shape).to(self._device)
                for table in (self._rows, self._targets)
            )
            mask = None if last[0] == last[-1] else torch.from_numpy(places <= last).to(self._device)
            yield Batch(rows, targets[..., 0], targets[..., 1], mask, source)

    def scores(self, network: Network, start: int, stop: int) -> np.ndarray:
        """For the rows of lists `start` to `stop`."""
        scores = torch.empty(len(self._rows))
        for batch in self.of(start, stop):
            real = ... if batch.mask is None else batch.mask.cpu()
            scores[batch.source[real]] = network.rank(batch.rows, batch.mask).cpu()[real]
        return scores[self._offsets[start] : self._offsets[stop]].numpy().copy()
