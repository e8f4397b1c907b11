"""Finds the order nearest to a preferred one that keeps caps, minimum shares and longest runs.

Filling places greedily can strand a rule that another order would keep, so the search looks ahead and backtracks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

CAP, SHARE, RUN = range(3)
_DETOURS = 1_500  # placements taken back before a search gives up, which bounds a request's time


class Constraint(NamedTuple):
    kind: int
    codes: np.ndarray  # each row's value, from 0; -1 where it has none, or does not count towards a share
    limit: int  # the most rows of one value, the fewest that count, or the longest run
    top: int  # it holds over this many places


def arrange(
    preferred: np.ndarray, fixed: np.ndarray, constraints: Sequence[Constraint]
) -> tuple[np.ndarray, list[int]]:
    """Fills the places where `fixed` is -1 with the `preferred` rows. Also gives the constraints that were loosened.

    Each constraint is loosened as little as the ones before it allow.
    """
    if not constraints:
        order = fixed.copy()
        order[fixed < 0] = preferred
        return order, []
    kinds, wanted, tops = np.array([(one.kind, one.limit, min(one.top, len(fixed))) for one in constraints]).T.copy()
    codes = np.array([one.codes for one in constraints], np.int64)

    def search(limits: np.ndarray) -> np.ndarray | None:
        order = fixed.copy()
        # The second try places what the shares need first, which gets past most dead ends.
        given = order, preferred, fixed, kinds, codes, limits, tops
        return order if _search(*given, False) or (SHARE in kinds[: len(limits)] and _search(*given, True)) else None

    if (found := search(wanted)) is not None:
        return found, []
    best, limits = arrange(preferred, fixed, ())[0], wanted.copy()
    for rule, kind in enumerate(kinds):
        holds, fails = (0, wanted[rule] + 1) if kind == SHARE else (max(tops[rule], wanted[rule]), wanted[rule] - 1)
        while abs(holds - fails) > 1:
            if (found := search(limits[: rule + 1])) is None:
                fails = limits[rule]
            else:
                best, holds = found, limits[rule]
            limits[rule] = (holds + fails) // 2
        limits[rule] = holds
    return best, np.flatnonzero(limits != wanted).tolist()


@njit(cache=True, nogil=True)
def _search(
    order: np.ndarray,
    preferred: np.ndarray,
    fixed: np.ndarray,
    kinds: np.ndarray,
    codes: np.ndarray,
    limits: np.ndarray,
    tops: np.ndarray,
    eager: bool,
) -> bool:
    """Depth first, over the first `len(limits)` constraints. On success, `order` is the answer."""
    count, rules, depth, values = len(preferred), len(limits), 0, 0
    for rule in range(rules):
        depth = max(depth, tops[rule])
        for code in codes[rule]:
            values = max(values, code + 1)
    scratch, missing = np.zeros((2, values), np.int64), np.zeros((depth + 1, rules), np.int64)
    # Rows that no constraint tells apart are taken in their preferred order, and only the first is tried.
    twin, used = np.full(count, -1), np.zeros(count, np.bool_)
    for at in range(count):
        for other in range(at - 1, -1, -1):
            rule = 0
            while rule < rules and codes[rule, preferred[at]] == codes[rule, preferred[other]]:
                rule += 1
            if rule == rules:
                twin[at] = other
                break

    for place in range(len(order)):
        order[place] = fixed[place]
    if not _viable(order, 0, preferred, used, kinds, codes, limits, tops, scratch, missing[0]):
        return False
    free = np.flatnonzero(fixed < 0)
    levels = np.searchsorted(free, depth)
    # At each level, options below `count` are the rows that a share needs, and the rest are all rows.
    first_option, level, detours = 0 if eager else count, 0, 0
    option = np.full(levels + 1, first_option)
    while level < levels:
        place = free[level]
        if option[level] == 2 * count:
            order[place], level, detours = -1, level - 1, detours + 1
            if level < 0 or detours > _DETOURS:
                return False
            used[(option[level] - 1) % count] = False
            continue
        is_early, at = option[level] < count, option[level] % count
        option[level] += 1
        if used[at] or (twin[at] >= 0 and not used[twin[at]]):
            continue
        needed = False
        for rule in range(rules if eager else 0):
            needed |= missing[level, rule] > 0 and codes[rule, preferred[at]] >= 0
        if needed != is_early:
            continue
        order[place], used[at] = preferred[at], True
        if _viable(order, place + 1, preferred, used, kinds, codes, limits, tops, scratch, missing[level + 1]):
            level += 1
            option[level] = first_option
        else:
            used[at] = False
    for at in range(count):
        if not used[at]:
            order[free[level]] = preferred[at]
            level += 1
    return True


@njit(cache=True, nogil=True)
def _viable(
    order: np.ndarray,
    filled: int,
    preferred: np.ndarray,
    used: np.ndarray,
    kinds: np.ndarray,
    codes: np.ndarray,
    limits: np.ndarray,
    tops: np.ndarray,
    scratch: np.ndarray,
    missing: np.ndarray,
) -> bool:
    """False if the rows placed so far break a constraint, or leave no way to keep it. Notes what each share lacks."""
    placed, waiting = scratch[0], scratch[1]
    for rule in range(len(limits)):
        if kinds[rule] == SHARE:
            missing[rule] = limits[rule]
            for row in order[: tops[rule]]:
                missing[rule] -= row >= 0 and codes[rule, row] >= 0
    for rule in range(len(limits)):
        own, limit, top = codes[rule], limits[rule], tops[rule]
        if filled > top:
            continue
        placed[:], empty, run, last = 0, 0, 0, -1
        for row in order[:top]:
            code = own[row] if row >= 0 else -1
            empty, run, last = empty + (row < 0), run + 1 if code == last else 1, code
            if code >= 0:
                placed[code] += 1
                if kinds[rule] != SHARE and (run if kinds[rule] == RUN else placed[code]) > limit:
                    return False
        if kinds[rule] == CAP:
            # The rows that the cap still admits must fill its places, and must hold what each share lacks.
            for share in range(-1, len(limits)):
                if share < 0 or (missing[share] > 0 and tops[share] <= top):
                    admitted = _tally(preferred, used, own, codes[share], share >= 0, waiting)
                    for code in range(len(waiting)):
                        admitted -= max(waiting[code] - (limit - placed[code]), 0)
                    if admitted < (missing[share] if share >= 0 else empty):
                        return False
        elif kinds[rule] == RUN and empty:
            # The other rows must be enough to break up the commonest value.
            left, pins = _tally(preferred, used, own, own, False, waiting), top - filled - empty
            for code in range(len(waiting)):
                others, run = left - waiting[code], 0
                while run < filled and own[order[filled - 1 - run]] == code:
                    run += 1
                if others + limit * (others + pins + 1) - run < empty:
                    return False
        elif kinds[rule] == SHARE and missing[rule] > 0:
            if missing[rule] > min(empty, _tally(preferred, used, own, own, True, waiting)):
                return False
            # One row can serve several shares, but no more than the best row does.
            lacking = most = 0
            for share in range(len(limits)):
                lacking += max(missing[share], 0) * (tops[share] <= top)
            for at in range(len(preferred) if lacking > empty else 0):
                serves = 0
                for share in range(len(limits)):
                    serves += missing[share] > 0 and codes[share, preferred[at]] >= 0 and not used[at]
                most = max(most, serves)
            if lacking > empty * max(most, 1):
                return False
    return True


@njit(cache=True, inline="always")
def _tally(
    preferred: np.ndarray, used: np.ndarray, codes: np.ndarray, only: np.ndarray, filtered: bool, by_code: np.ndarray
) -> int:
    """Counts the unused rows, in all and by code. If `filtered`, only those that have a code in `only`."""
    by_code[:], total = 0, 0
    for at in range(len(preferred)):
        if not used[at] and (not filtered or only[preferred[at]] >= 0):
            total += 1
            if codes[preferred[at]] >= 0:
                by_code[codes[preferred[at]]] += 1
    return total
