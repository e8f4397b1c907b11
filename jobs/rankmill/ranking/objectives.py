"""Gradients of the position-corrected ranking losses.

A row with score s and propensity p is expected to draw responses in proportion to p · exp(s). Its `share` is that
over the sum for its list. Both corrected losses are at rest, in expectation, where exp(s) is in proportion to the
gain that a row earns when it is examined. Nothing is normalised by a list's own labels, so gains weigh what they say.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit

from rankmill.config.model import Objective
from rankmill.ranking.lists import Lists
from rankmill.ranking.metrics import count_ties

# A pair weighs FLAT + SWAP · |ΔDCG|, about 1 on average. The flat part keeps pairs that are tied or deep in use.
FLAT, SWAP = 0.5, 2.5
_BLOCK = 4096  # lists that a thread takes at a time
_LOWEST = -25.0  # below its list's top score, past which a score's exponential is held so that shares stay above 0


def gradients(
    objective: Objective, scores: np.ndarray, hessians: np.ndarray, lists: Lists, gains: np.ndarray, threads: int = 1
) -> None:
    """Overwrite the float32 `scores` with the loss's gradient, and fill `hessians`.

    "ipw" is LambdaMART. Each row i with a gain pushes against each other row j of its list with

        λ = gain_i / p_i · sigmoid(s_j − s_i) · (FLAT + SWAP · |discount_i − discount_j|) · stabiliser
        stabiliser = p_i · p_j · (exp(s_i) + exp(s_j)) / Σ p · exp(s)

    The stabiliser is the same from either side of the pair and never sees a label, so it adds no bias. It weighs
    each pair by the inverse of its variance, and cancels the 1 / p_i that makes plain IPW noisy.

    "offset" is the softmax loss −Σ gain · log(share). Any other objective is "ipw" with every propensity 1.
    """
    corrected, pairwise = objective in ("ipw", "offset"), objective != "offset"
    discount_at = 1 / np.log2(np.arange(2, lists.sizes.max(initial=0) + 2, dtype=np.float32))
    gains = np.asarray(gains, dtype=np.float32)

    def fill(first: int) -> None:
        offsets = lists.offsets[first : first + _BLOCK + 1]
        scratch = np.empty((3, len(discount_at)), np.float32), np.empty((2, len(discount_at)), np.int32)
        _fill(
            scores,
            hessians,
            offsets,
            lists.labels,
            lists.propensities,
            gains,
            discount_at,
            corrected,
            pairwise,
            *scratch,
        )

    blocks = range(0, len(lists), _BLOCK)
    # Plain threads, since Numba's parallel loops take several times as long to compile.
    with ThreadPoolExecutor(threads) as pool:
        list((pool.map if threads > 1 and len(blocks) > 1 else map)(fill, blocks))


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _fill(
    scores: np.ndarray,
    hessians: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    propensities: np.ndarray,
    gains: np.ndarray,
    discount_at: np.ndarray,
    corrected: bool,
    pairwise: bool,
    floats: np.ndarray,
    ranks: np.ndarray,
) -> None:
    share, gain, discount, above, tied = floats[0], floats[1], floats[2], ranks[0], ranks[1]
    for index in range(len(offsets) - 1):
        rows = slice(offsets[index], offsets[index + 1])
        own, hessian, label, propensity = scores[rows], hessians[rows], labels[rows], propensities[rows]
        top, total = np.float32(-1e30), np.float32(0)
        for row in range(len(own)):
            top = max(top, own[row])
        for row in range(len(own)):
            share[row] = np.exp(max(own[row] - top, np.float32(_LOWEST)))
            if corrected:
                share[row] *= propensity[row]
            total += share[row]
            gain[row] = gains[np.uint8(label[row])]
        for row in range(len(own)):
            share[row] /= total
        if pairwise:
            count_ties(own, above, tied)
            for row in range(len(own)):
                discount[row] = discount_at[np.uint32(above[row])]
            _pairs(own, hessian, share, gain, discount)
        else:
            _softmax(own, hessian, share, gain)


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _pairs(
    gradient: np.ndarray, hessian: np.ndarray, share: np.ndarray, gain: np.ndarray, discount: np.ndarray
) -> None:
    for row in range(len(gradient)):
        gradient[row] = hessian[row] = 0
    for winner in range(len(gradient)):
        own_gain, own_share, own_discount = gain[winner], share[winner], discount[winner]
        if own_gain == 0:
            continue
        share[winner] = pushed = curved = np.float32(0)  # so that it doesn't push against itself
        for other in range(len(gradient)):
            weight = np.float32(FLAT) + np.float32(SWAP) * abs(own_discount - discount[other])
            push = own_gain * weight * share[other]  # λ, once its factors cancel
            curvature = push * own_share / (own_share + share[other])
            gradient[other] += push
            hessian[other] += curvature
            pushed += push
            curved += curvature
        share[winner] = own_share
        gradient[winner] -= pushed
        hessian[winner] += curved


@njit(cache=True, fastmath=True, error_model="numpy", inline="always")
def _softmax(gradient: np.ndarray, hessian: np.ndarray, share: np.ndarray, gain: np.ndarray) -> None:
    earned = np.float32(0)
    for row in range(len(gradient)):
        earned += gain[row]
    for row in range(len(gradient)):
        gradient[row] = earned * share[row] - gain[row]
        hessian[row] = earned * share[row] * (1 - share[row])
