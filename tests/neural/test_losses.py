from math import e, exp, log, log2
from typing import get_args

import pytest
import torch

from rankmill.config.model import Loss
from rankmill.models.neural.losses import loss_function

LOSSES = get_args(Loss)


def sigmoid(x):
    return 1 / (1 + exp(-x))


def loss_and_gradient(name, scores, gains, propensities, mask=None, temperature=1, dtype=torch.float64):
    scores, gains, propensities = (torch.tensor(rows, dtype=dtype) for rows in (scores, gains, propensities))
    mask = torch.ones_like(scores, dtype=torch.bool) if mask is None else torch.tensor(mask)
    loss = loss_function(name, temperature)(scores.requires_grad_(), gains, propensities=propensities, mask=mask)
    return loss.item(), torch.autograd.grad(loss, scores)[0]


# Scores 1, 0, 2; gains 0, 2, 1; propensities 1, ½, ¼. So p · exp(s) is:
A, B, C = e, 0.5, e**2 / 4
SWAP_BA, SWAP_BC, SWAP_CA = 1 / log2(3) - 1 / log2(4), 1 - 1 / log2(4), 1 - 1 / log2(3)
RANK_B, RANK_C = 1 + sigmoid(1 / 0.5) + sigmoid(2 / 0.5), 1 + sigmoid(-1 / 0.5) + sigmoid(-2 / 0.5)
VALUES = {
    "pointwise": -log(1 - sigmoid(1)) - 2 * log(0.5 * sigmoid(0)) - log(0.25 * sigmoid(2)),
    "ranknet": 2 * log(1 + A / B) + log(1 + C / B) + log(1 + A / C),
    "lambdarank": 2 * SWAP_BA * log(1 + A / B) + SWAP_BC * log(1 + C / B) + SWAP_CA * log(1 + A / C),
    "listnet": -2 * log(B / (A + B + C)) - log(C / (A + B + C)),
    "listmle": -log(B / (A + B + C)) - log(C / (A + C)),
    "approxndcg": -(2 / 0.5 / log2(1 + RANK_B) + 1 / 0.25 / log2(1 + RANK_C)) / (2 + 1 / log2(3)),
}
# With respect to the first score.
SLOPES = {
    "pointwise": sigmoid(1),
    "ranknet": 2 * A / (A + B) + A / (A + C),
    "lambdarank": 2 * SWAP_BA * A / (A + B) + SWAP_CA * A / (A + C),
    "listnet": 3 * A / (A + B + C),
    "listmle": A / (A + B + C) + A / (A + C),
    "approxndcg": sum(4 * log(2) / log(1 + r) ** 2 / (1 + r) for r in (RANK_B, RANK_C))
    * (sigmoid(2) * sigmoid(-2) / 0.5)
    / (2 + 1 / log2(3)),
}
EXAMPLE = [[1, 0, 2]], [[0, 2, 1]], [[1, 0.5, 0.25]]


@pytest.mark.parametrize("name", LOSSES)
def test_the_worked_example(name):
    loss, gradient = loss_and_gradient(name, *EXAMPLE, temperature=0.5)
    assert (loss, gradient[0, 0].item()) == pytest.approx((VALUES[name], SLOPES[name]))
    scores, gains, propensities = (torch.tensor(rows, dtype=torch.float64) for rows in EXAMPLE)
    function = loss_function(name, 0.5)
    assert torch.autograd.gradcheck(
        lambda s: function(s, gains, propensities=propensities, mask=gains >= 0), scores.requires_grad_()
    )


@pytest.mark.parametrize("name", LOSSES)
def test_padding_and_empty_lists_add_nothing_whatever_they_hold(name):
    nan = float("nan")
    scores, gains = [[1, nan, 0, 2, 1e30], [3, 1, 2, 0, 0]], [[0, 4, 2, 1, nan], [1, 0, 0, 0, 0]]
    mask = [[True, False, True, True, False], [False] * 5]
    loss, gradient = loss_and_gradient(name, scores, gains, [[1, 0, 0.5, 0.25, nan], [1] * 5], mask, 0.5)
    assert loss == pytest.approx(VALUES[name])
    assert torch.allclose(gradient[0, [0, 2, 3]], loss_and_gradient(name, *EXAMPLE, temperature=0.5)[1])
    assert not gradient[~torch.tensor(mask)].any()


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("size", [100, 1e4, 1e30])
def test_extreme_scores_give_finite_losses_that_prefer_the_right_order(name, size):
    right, wrong = (
        loss_and_gradient(name, [[-s, s, -s]], [[0, 1, 0]], [[1, 0.01, 1]], dtype=torch.float32) for s in (size, -size)
    )
    assert -1e3 < right[0] < wrong[0] < float("inf")
    assert torch.cat([right[1], wrong[1]]).isfinite().all()
    assert wrong[1][0, 1] < 0 or name == "approxndcg"  # whose sigmoids are flat out there


@pytest.mark.parametrize("name", LOSSES)
def test_tied_labels_teach_no_order(name):
    _, gradient = loss_and_gradient(name, [[0] * 6], [[1, 0, 1, 0, 0, 1]], [[1] * 6])
    assert gradient[0, [0, 2, 5]].std() < 1e-12
    assert gradient[0, [1, 3, 4]].std() < 1e-12
    assert gradient[0, 0] < 0 < gradient[0, 1]


@pytest.mark.parametrize("name", LOSSES)
def test_the_correction_puts_the_better_item_first_though_it_is_clicked_less(name):
    appeal, looks = (0.1, 0.15), (1, 0.25)
    chances = [a * p for a, p in zip(appeal, looks, strict=True)]
    outcomes = {
        (a, b): (chances[0] if a else 1 - chances[0]) * (chances[1] if b else 1 - chances[1])
        for a in (0, 1)
        for b in (0, 1)
    }

    def pull_on_second(propensities):
        start = log(0.12 / 0.88)
        slopes = sum(w * loss_and_gradient(name, [[start] * 2], [o], [propensities])[1][0] for o, w in outcomes.items())
        return slopes[0] - slopes[1]

    assert pull_on_second((1, 1)) < 0 < pull_on_second(looks)
