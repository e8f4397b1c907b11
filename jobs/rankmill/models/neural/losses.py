"""Ranking losses, each corrected for position bias.

Every argument is (lists, places). `mask` is False on padding, whatever the others hold there. Each loss gives a sum
over the lists. With score s, gain g and propensity p, a row is expected to draw responses in proportion to p · exp(s),
so most losses see z = s + ln p. The propensity is only ever in the loss: no network is given a position.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rankmill.config.model import Loss

LossFunction = Callable[..., Tensor]  # (scores, gains, *, propensities, mask)


def pointwise(scores: Tensor, gains: Tensor, *, propensities: Tensor, mask: Tensor) -> Tensor:
    """−Σ g · ln(p · σ(s)) over responses, − Σ ln(1 − p · σ(s)) over the rest: a response needs a look, and appeal."""
    scores, gains, chances = _cleared(scores, gains, propensities.clamp(max=1), mask)
    responded = gains * (softplus(-scores) - chances.log())
    passed_over = softplus(-scores) - torch.logaddexp((-chances).log1p(), -scores)
    return torch.where(gains > 0, responded, passed_over * mask).sum()


def ranknet(scores: Tensor, gains: Tensor, *, propensities: Tensor, mask: Tensor) -> Tensor:
    """Σ (g_i − g_j) · ln(1 + exp(z_j − z_i)) over the pairs with g_i > g_j."""
    return _pairs(scores, gains, propensities, mask)[0].sum()


def lambdarank(scores: Tensor, gains: Tensor, *, propensities: Tensor, mask: Tensor) -> Tensor:
    """RankNet, with each pair weighed by |1 / log2(1 + rank_i) − 1 / log2(1 + rank_j)| under the present scores.

    Tied rows share a rank, so the logged order breaks no tie. Such a pair weighs as if they were neighbours.
    """
    losses, lists, rows = _pairs(scores, gains, propensities, mask)
    lowered = -scores.detach().masked_fill(~mask, -torch.inf)
    ranks = 1 + torch.searchsorted(lowered.sort().values, lowered.contiguous()).to(scores.dtype)
    own, others = ranks[lists, rows, None], ranks[lists]
    return (losses * (_discount(own) - _discount(others + (others == own))).abs()).sum()


def listnet(scores: Tensor, gains: Tensor, *, propensities: Tensor, mask: Tensor) -> Tensor:
    """−Σ g · ln softmax(z)."""
    scores, gains, chances = _cleared(scores, gains, propensities, mask)
    shifted = scores + chances.log()
    return (gains * (_log_total(shifted, mask) - shifted)).sum()


def listmle(scores: Tensor, gains: Tensor, *, propensities: Tensor, mask: Tensor) -> Tensor:
    """−Σ ln(exp(z_i) / Σ exp(z_j) over j with g_j ≤ g_i), over the responses i.

    Rows of one grade are drawn from the same pool (Breslow's rule), so ties teach no order.
    """
    scores, gains, chances = _cleared(scores, gains, propensities, mask)
    shifted, (lists, rows) = scores + chances.log(), gains.nonzero(as_tuple=True)
    pool = mask[lists] & (gains[lists] <= gains[lists, rows, None])
    return (_log_total(shifted[lists], pool) - shifted[lists, rows, None]).sum()


def approxndcg(scores: Tensor, gains: Tensor, *, propensities: Tensor, mask: Tensor, temperature: float = 1) -> Tensor:
    """−Σ (g / p) / log2(1 + rank) / ideal DCG, where rank_i = 1 + Σ σ((s_j − s_i) / temperature) over j ≠ i.

    The ideal DCG is that of the plain gains: with g / p it would cancel the weight of a list's only response.
    """
    scores, gains, chances = _cleared(scores, gains, propensities, mask)
    lists, rows = gains.nonzero(as_tuple=True)
    ranks = 0.5 + (torch.sigmoid((scores[lists] - scores[lists, rows, None]) / temperature) * mask[lists]).sum(-1)
    places = torch.arange(1, gains.shape[-1] + 1, dtype=gains.dtype, device=gains.device)
    ideal = gains.sort(descending=True).values @ _discount(places)
    return -((gains / chances)[lists, rows] * _discount(ranks) / ideal[lists]).sum()


def loss_function(name: Loss, temperature: float) -> LossFunction:
    losses = {loss.__name__: loss for loss in (pointwise, ranknet, lambdarank, listnet, listmle)}
    return partial(approxndcg, temperature=temperature) if name == "approxndcg" else losses[name]


def _cleared(scores: Tensor, gains: Tensor, propensities: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return scores.where(mask, 0), gains.where(mask, 0), propensities.where(mask, 1)


def _log_total(values: Tensor, mask: Tensor) -> Tensor:
    """The lowest finite number stands in for −∞, so that a list with no row has a gradient of 0, not NaN."""
    return values.where(mask, torch.finfo(values.dtype).min).logsumexp(-1, keepdim=True)


def _pairs(scores: Tensor, gains: Tensor, propensities: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A row of RankNet's terms for each response, and where each response is. Other rows win no pair."""
    scores, gains, chances = _cleared(scores, gains, propensities, mask)
    shifted, (lists, rows) = scores + chances.log(), gains.nonzero(as_tuple=True)
    lead = (gains[lists, rows, None] - gains[lists]).clamp(min=0) * mask[lists]
    return lead * softplus(shifted[lists] - shifted[lists, rows, None]), lists, rows


def _discount(ranks: Tensor) -> Tensor:
    return 1 / torch.log2(1 + ranks)
