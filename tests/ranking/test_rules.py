import itertools
import math
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from rankmill import columns
from rankmill.config.rules import Cap, MinShare, Rules, parse_rules
from rankmill.errors import ConfigError
from rankmill.ranking.rules import RuleBook
from rankmill.times import DAY, parse_time


def in_force(rules, context=None, time=0):
    rules = parse_rules(rules.encode(), "rules.toml") if isinstance(rules, str) else Rules.model_validate(rules)
    return RuleBook(rules).in_force(context or {}, time)


def attribute_of(items):
    return lambda name: columns.from_arrow(pa.array([item.get(name) for item in items]))


def arranged(rules, items, **when):
    """The items are given in their preferred order, and are named by their numbers."""
    active, ids = in_force(rules, **when), list(map(str, range(len(items))))
    free, fixed = active.place(ids, np.arange(len(items)), attribute_of(items))
    order, loosened = active.arrange(free, fixed, attribute_of(items), len(fixed))
    return order.tolist(), loosened


def shortfall(rule, listed):
    """How far a list of items is from keeping a rule; 0 if it does."""
    top = listed[: rule.top]
    if isinstance(rule, MinShare):
        ((name, (value,)),) = rule.where.items()
        return max(math.ceil(rule.at_least * len(top)) - sum(item[name] == value for item in top), 0)
    values = [item[rule.by] for item in top]
    runs = (
        Counter(values).items() if isinstance(rule, Cap) else [(v, len(list(g))) for v, g in itertools.groupby(values)]
    )
    return max([0, *(size - rule.at_most for value, size in runs if value is not None)])


def random_case(rng, count, brands, top):
    items = [{"brand": rng.choice([*"abcdefghij"[:brands], None]), "kind": rng.choice("xxyz")} for _ in range(count)]
    items[0]["brand"] = "a"

    def some(make):
        return [make() for _ in range(rng.choice([0, 1, 1, 2]))]

    def limit():
        return {"by": rng.choice(["brand", "brand", "kind"]), "at_most": rng.randint(1, 3), "top": rng.randint(2, top)}

    return items, {
        "block": some(lambda: {"items": [rng.randrange(count)]}),
        "pin": some(lambda: {"item": rng.randrange(count), "position": rng.randint(1, top + 1)}),
        "cap": some(limit),
        "min_share": some(
            lambda: {
                "where": {"kind": rng.choice("yz")},
                "at_least": rng.choice([0.25, 0.5]),
                "top": rng.randint(2, top),
            }
        ),
        "longest_run": some(limit),
    }


@pytest.mark.parametrize("seed", range(6))
def test_the_order_is_the_best_of_all_that_keep_the_rules_as_far_as_they_can_be_kept(seed):
    rng, loosened_any = random.Random(seed), 0
    for _ in range(60):
        items, written = random_case(rng, rng.randint(1, 7), 3, 6)
        rules, (order, loosened) = Rules.model_validate(written), arranged(written, items)
        blocked = {int(item) for block in rules.block for item in block.items}
        assert sorted(order) == [row for row in range(len(items)) if row not in blocked]

        pinned = {int(pin.item) for pin in rules.pin} - blocked
        if first := next((pin for pin in rules.pin if int(pin.item) in pinned), None):
            assert order[min(first.position, len(order)) - 1] == int(first.item)
        constraints = [(name, rule) for name, rule in rules.named() if hasattr(rule, "top")]

        def standing(free, order=order, pinned=pinned, items=items, constraints=constraints):
            rows = iter(free)
            whole = [row if row in pinned else next(rows) for row in order]
            return [shortfall(rule, [items[row] for row in whole]) for _, rule in constraints], whole

        shortfalls, best = min(map(standing, itertools.permutations(sorted(set(order) - pinned))))
        assert order == best, (items, written)
        assert loosened == [name for (name, _), short in zip(constraints, shortfalls, strict=True) if short]
        loosened_any += bool(loosened)
    assert 5 < loosened_any < 55


def test_on_long_lists_rules_that_some_order_keeps_are_kept():
    rng = random.Random(0)
    for _ in range(300):
        items, written = random_case(rng, 100, 8, 20)
        witness = rng.sample(items, len(items))
        rules = Rules.model_validate({kind: written[kind] for kind in ("cap", "min_share", "longest_run")})
        # As tight as a random order happens to keep them, and the preferred order is the worst for them.
        tight = {"cap": [], "min_share": [], "longest_run": []}
        for name, rule in rules.named():
            own = {"where": {"kind": rule.where["kind"][0]}} if isinstance(rule, MinShare) else {"by": rule.by}
            if not isinstance(rule, MinShare):
                own["at_most"] = rule.at_most + shortfall(rule, witness)
            elif not (count := sum(item["kind"] == own["where"]["kind"] for item in witness[: rule.top])):
                continue
            else:
                own["at_least"] = (count - 0.5) / rule.top
            tight[name.split()[0]].append(own | {"top": rule.top})
        items.sort(key=lambda item: (item["kind"], item["brand"] or "z"))
        order, loosened = arranged(tight, items)
        assert (sorted(order), loosened) == (list(range(100)), []), tight
        assert not any(
            shortfall(rule, [items[row] for row in order]) for _, rule in Rules.model_validate(tight).named()
        )


def test_conflicts_go_to_blocks_then_pins_then_ads():
    items = [{"tags": ["ad"] * (row in (2, 3, 5, 6)), "bid": row % 4, "stock": row != 3} for row in range(8)]
    rules = """
        ads = [{ positions = [1, 4, 99], where = { tags = "AD" }, by = "bid" }]
        pin = [{ item = 3, position = 1 }, { item = 7, position = 1 }, { item = 2, position = 50 }]
        block = [{ where = { stock = 0 } }]
    """
    assert arranged(rules, [item | {"stock": float(item["stock"])} for item in items])[0] == [7, 6, 0, 5, 1, 4, 2]


def test_rules_hold_for_their_queries_and_times():
    rules = '[[block]]\nitems = "0"\nwhen = { query = ["Red  Shoe"], device = "mobile" }\nends = 2026-03-01'
    before, asked = parse_time("2026-02-28T23:59"), {"query": " red shoe", "device": "mobile"}
    assert arranged(rules, [{}, {}], context=asked, time=before)[0] == [1]
    for context, time in [
        (asked, before + DAY),
        (asked | {"device": None}, before),
        (asked | {"query": "red"}, before),
    ]:
        assert arranged(rules, [{}, {}], context=context, time=time)[0] == [0, 1]


def test_decay_halves_the_expected_gain_down_to_its_floor():
    dates = columns.from_arrow(pa.array([10 * DAY, 8 * DAY, 6 * DAY, None, 99 * DAY], columns.TIMESTAMP))
    for floor, expected in {0: [1, 0.5, 0.25, 1, 1], 0.2: [1, 0.6, 0.4, 1, 1]}.items():
        rules = in_force({"decay": [{"by": "listed_at", "half_life": "2d", "floor": floor}]})
        assert np.exp(rules.decayed(np.zeros(5), lambda _: dates, 10 * DAY)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[cap]]\nby = 'brand'\nat_most = 2\natmost = 2", "cap 1 atmost: unknown key; did you mean at_most?"),
        ("[[pins]]\nitem = 'a'", "pins: unknown key; did you mean pin?"),
        ("[pin]\nitem = 'a'\nposition = 1", "start each such rule with [[pin]]"),
        ("[[pin]]\nitem = 'a'\nposition = 0", "pin 1 position: Input should be greater than or equal to 1"),
        ("[[block]]\nname = 'recalled'", "block 1: a block takes either items or where"),
        ("[[block]]\nwhere = { price = { under = 3 } }", "unknown key; the keys here are at_least, below"),
        ("[[block]]\nitems = ['a']\nends = 'Friday'", "not an ISO 8601 time"),
        ("[[block]\n", "line 1"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(ConfigError, match=r"^rules\.toml: ") as error:
        in_force(text)
    assert message in str(error.value)
