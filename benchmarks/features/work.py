"""The work that every contestant does: 3 keys × 3 counts × 4 windows, at hourly cutoffs 15 minutes behind the list."""

KEYS = {"item": ("item_id",), "pair": ("query", "item_id"), "user": ("user_id",)}
COUNTS = ("shown", "click", "order")
HOURS = (1, 24, 7 * 24, 30 * 24)
IDS = ("list_id", "session_id", "item_id", "position", "ts", "label")
NAMES = [f"{key}_{count}_{hours}h" for key in KEYS for count in COUNTS for hours in HOURS]


def snapshots_sql(key: str, *, only_asked: bool = False) -> str:
    """A row per key and cutoff hour that `asked` has, from hourly tiles of `records`.

    Differences of running sums, in place of these sliding frames, were no faster in Spark and slower in DuckDB.
    """
    by = ", ".join(KEYS[key])

    def window(count: str, hours: int) -> str:
        frame = f"PARTITION BY {by} ORDER BY hour RANGE BETWEEN {hours} PRECEDING AND 1 PRECEDING"
        return f"coalesce(sum(n_{count}) OVER ({frame}), 0)"

    windows = ", ".join(f"CAST({window(c, h)} AS INT) AS {key}_{c}_{h}h" for c in COUNTS for h in HOURS)
    counts = ", ".join(f"n_{count}" for count in COUNTS)
    sums = ", ".join(f"CAST(sum(n_{count}) AS INT) AS n_{count}" for count in COUNTS)
    hour, relevant = "hour", ""
    if only_asked:
        # Hours that no window's edge falls in are summed into one tile per stretch between edges.
        stretches = [
            f"WHEN hour < first_hour - {h} THEN first_hour - {h + 1} WHEN hour <= last_hour - {h} THEN hour"
            for h in HOURS[::-1]
        ]
        hour = f"CASE {' '.join(stretches)} ELSE hour END AS hour"
        relevant = f"SEMI JOIN asked USING ({by}) CROSS JOIN asked_hours WHERE hour >= first_hour - {HOURS[-1]}"
    return f"""
        SELECT * FROM (
            SELECT {by}, hour, wanted, {windows} FROM (
                SELECT {by}, hour, max(wanted) AS wanted, {sums}
                FROM (
                    SELECT {by}, {hour}, 0 AS wanted, {counts} FROM records {relevant}
                    UNION ALL SELECT {by}, hour, 1, 0, 0, 0 FROM asked
                ) WHERE {" AND ".join(f"{part} IS NOT NULL" for part in KEYS[key])} GROUP BY {by}, hour
            )
        ) WHERE wanted = 1"""


def features_sql(carried: tuple[str, ...] = IDS, *, only_asked: bool = False) -> str:
    values = ", ".join(f"coalesce({name}, 0) AS {name}" for name in NAMES)
    joins = " ".join(
        f"LEFT JOIN ({snapshots_sql(key, only_asked=only_asked)}) AS by_{key} ON "
        + " AND ".join(f"by_{key}.{part} = asked.{part}" for part in (*parts, "hour"))
        for key, parts in KEYS.items()
    )
    return f"SELECT {', '.join(f'asked.{name}' for name in carried)}, {values} FROM asked {joins}"


def views_sql(hour_of: str, asked: str = "exposures", carried: tuple[str, ...] = IDS) -> list[str]:
    """`hour_of` turns `{}`, a timestamp, into whole hours since 1970."""
    cutoff, hour = hour_of.format("list_ts - INTERVAL 15 MINUTE"), hour_of.format("ts")
    return [
        f"CREATE TEMPORARY VIEW asked AS SELECT {', '.join(carried)}, query, user_id, {cutoff} AS hour FROM {asked}",
        f"""CREATE TEMPORARY VIEW records AS
            SELECT query, item_id, user_id, {hour} AS hour, 1 AS n_shown, 0 AS n_click, 0 AS n_order FROM exposures
            UNION ALL SELECT query, item_id, user_id, {hour}, 0, CAST(event_type = 'click' AS INT),
                CAST(event_type = 'order' AS INT) FROM events WHERE event_type IN ('click', 'order')""",
    ]
