"""Scores with LightGBM's trees, to the same bit as LightGBM and several times as fast.

Each row keeps a bit for each leaf of a tree. A split that sends it right clears the leaves on the left, and the lowest
bit that remains is its leaf. So every split is one comparison over a block of rows, with no branch.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

_BLOCK = 104  # rows: a multiple of the vector width, in one or two of which a request fits
_CATEGORICAL, _DEFAULT_LEFT, _MISSING = 1, 2, 12  # bits of LightGBM's decision_type
_ZERO_IS_MISSING, _NAN_IS_MISSING = 4, 8
_ZERO = np.float32(1e-35)  # LightGBM reads anything this small as 0


class Forest(NamedTuple):
    inputs: int
    # A row per split on a number. Tree `t` has those from `splits[t]` to `splits[t + 1]`.
    splits: np.ndarray
    columns: np.ndarray  # 2 × the feature, + 1 where a null goes left
    thresholds: np.ndarray
    remaining: np.ndarray  # the leaves that a row can still reach once it has gone right
    # A row per tree and categorical feature, for all its splits on that feature.
    lookups: np.ndarray
    features: np.ndarray
    remaining_by_code: np.ndarray  # the last column is for a null, or a code that the tree never saw
    leaves: np.ndarray  # by tree, from left to right

    @classmethod
    def parse(cls, model_text: str) -> "Forest | None":
        """None for what only LightGBM scores: over 64 leaves, linear trees, or zeros as missing values."""
        blocks = model_text[: model_text.index("end of trees")].split("\nTree=")[1:]
        trees = [{k: v.split() for k, _, v in (line.partition("=") for line in b.splitlines())} for b in blocks]
        width = max((len(tree["leaf_value"]) for tree in trees), default=1)
        decisions = {int(decision) & _MISSING for tree in trees for decision in tree["decision_type"]}
        if width > 64 or _ZERO_IS_MISSING in decisions or any(tree["is_linear"] != ["0"] for tree in trees):
            return None
        bits, leaves = np.uint32 if width <= 32 else np.uint64, np.zeros((len(trees), width))
        codes = 32 * max(np.diff(np.array(t.get("cat_boundaries", []), int)).max(initial=0) for t in [{}, *trees])
        splits, lookups, columns, thresholds, left_leaves = [0], [0], [], [], []
        cleared: dict[tuple[int, int], np.ndarray] = {}
        for number, tree in enumerate(trees):
            order, left_of = _leaves_in_order(tree)
            leaves[number, : len(order)] = np.array(tree["leaf_value"], np.float64)[order]
            fields = map(int, tree["split_feature"]), map(int, tree["decision_type"]), map(float, tree["threshold"])
            for feature, decision, threshold, on_left in zip(*fields, left_of, strict=True):
                if decision & _CATEGORICAL:
                    start, stop = map(int, tree["cat_boundaries"][int(threshold) :][:2])
                    words = np.array(tree["cat_threshold"][start:stop], "<u4").view(np.uint8)
                    goes_left = np.unpackbits(words, count=codes + 1, bitorder="little")
                    cleared.setdefault((number, feature), np.zeros(codes + 1, bits))[goes_left == 0] |= bits(on_left)
                else:
                    null_left = decision & _DEFAULT_LEFT if decision & _MISSING == _NAN_IS_MISSING else threshold >= 0
                    columns.append(2 * feature + bool(null_left))
                    thresholds.append(threshold)
                    left_leaves.append(on_left)
            splits.append(len(columns))
            lookups.append(len(cleared))
        return cls(
            1 + max((int(feature) for tree in trees for feature in tree["split_feature"]), default=-1),
            np.array(splits),
            np.array(columns, np.uint64),
            _rounded_down(np.array(thresholds)),
            np.invert(np.array(left_leaves, bits)),
            np.array(lookups),
            np.array([feature for _, feature in cleared], np.int64),
            np.invert(np.array(list(cleared.values()), bits).reshape(-1, codes + 1)),
            leaves,
        )

    def score(self, matrix: np.ndarray, lists: np.ndarray | None = None) -> np.ndarray:
        if self.inputs > matrix.shape[1]:
            raise ValueError(f"the trees read more than the {matrix.shape[1]} features that they are given")
        return _score(np.ascontiguousarray(matrix, np.float32), *self[1:])


def _leaves_in_order(tree: dict[str, list[str]]) -> tuple[list[int], list[int]]:
    """The leaves from left to right, and for each split the bits of those on its left."""
    left, right = (list(map(int, tree[side])) for side in ("left_child", "right_child"))
    order: list[int] = []
    left_of = [0] * len(left)

    def visit(node: int) -> int:
        if node < 0:
            order.append(~node)
            return 1 << len(order) - 1
        left_of[node] = visit(left[node])
        return left_of[node] | visit(right[node])

    visit(0 if left else -1)
    return order, left_of


def _rounded_down(exact: np.ndarray) -> np.ndarray:
    """A float32 is at most a threshold exactly when it is at most this."""
    with np.errstate(over="ignore"):
        near = exact.astype(np.float32)
    return np.where(near > exact, np.nextafter(near, np.float32(-np.inf)), near)


@njit(cache=True, nogil=True)
def _score(
    matrix: np.ndarray,
    splits: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    remaining: np.ndarray,
    lookups: np.ndarray,
    features: np.ndarray,
    remaining_by_code: np.ndarray,
    leaves: np.ndarray,
) -> np.ndarray:
    scores = np.zeros(len(matrix))
    block, reachable = np.zeros(2 * matrix.shape[1] * _BLOCK, np.float32), np.empty(_BLOCK, remaining.dtype)
    unknown = remaining_by_code.shape[1] - 1
    for first in range(0, len(matrix), _BLOCK):
        own = scores[first : first + _BLOCK]
        for row in range(len(own)):
            for feature in range(matrix.shape[1]):
                value = matrix[first + row, feature]
                value = np.float32(0) if abs(value) <= _ZERO else value
                block[2 * feature * _BLOCK + row] = value
                block[(2 * feature + 1) * _BLOCK + row] = -np.inf if np.isnan(value) else value
        for tree in range(len(leaves)):
            reachable[:] = np.iinfo(remaining.dtype).max
            for split in range(splits[tree], splits[tree + 1]):
                start, threshold, kept = columns[split] * np.uint64(_BLOCK), thresholds[split], remaining[split]
                for row in range(_BLOCK):
                    leaf_bits = reachable[row]
                    reachable[row] = leaf_bits if block[start + np.uint64(row)] <= threshold else leaf_bits & kept
            for lookup in range(lookups[tree], lookups[tree + 1]):
                codes, by_code = block[2 * features[lookup] * _BLOCK :], remaining_by_code[lookup]
                for row in range(len(own)):
                    reachable[row] &= by_code[np.uint64(max(codes[row], 0) if -1 < codes[row] < unknown else unknown)]
            for row in range(len(own)):
                own[row] += leaves[tree, np.uint64(trailing_zeros(reachable[row]))]
    return scores
