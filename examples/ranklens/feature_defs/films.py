"""Which films will this person like? Each saw up to five shuffled lists, so their earlier ones are the evidence."""

from rankmill import features as f

shown, clicks = f.exposures(), f.events("click")
SO_FAR = {"window": "1d", "refresh": "live"}

numbers = {name: f.item(name) for name in ("vote_avg", "runtime", "release_date")}
numbers |= {name: f.log(f.item(name)) for name in ("vote_cnt", "popularity", "budget")}
groups = {name: f.item(name) for name in ("genres", "tags", "actors", "director")}
title, writer = f.words(f.item("title")), f.item("writer")
era = f.bucket(numbers["release_date"], [3e8, 6.3e8, 9.5e8, 1.26e9])  # about 1980, 1990, 2000 and 2010


def ctr(*keys, smoothing=10):
    return f.rate(clicks, per=shown, by=keys, smoothing=smoothing, **SO_FAR)


def lift(group):
    """The user's clicks on the film's group, over those that their own click rate and the group's would predict."""
    expected = f.count(shown, by=("user_id", group), **SO_FAR) * ctr("user_id") * ctr(group, smoothing=20) / ctr()
    return (f.count(clicks, by=("user_id", group), **SO_FAR) + 3) / (expected + 3)


def keenness(group):
    """The user's clicks on the film's group, over those that their own click rate would predict."""
    expected = f.count(shown, by=("user_id", group), **SO_FAR) * ctr("user_id")
    return (f.count(clicks, by=("user_id", group), **SO_FAR) + 2) / (expected + 2)


def appeal(expected):
    """The film's clicks, over the sum of those `expected` of each showing."""
    total = f.sum(shown, f.fill(expected, 0.2), by="item_id", **SO_FAR)
    return (f.count(clicks, by="item_id", **SO_FAR) + 2) / (total + 2)


def leaning(number):
    """Positive where the film differs from its list in the way that the user's choices have from what they saw."""
    chosen, offered = (f.mean(records, number, by="user_id", **SO_FAR) for records in (clicks, shown))
    return (chosen - offered) * f.list_zscore(number)


FEATURES = {
    "film_ctr": ctr("item_id"),
    "film_ctr_z": f.list_zscore(ctr("item_id")),
    "film_ctr_gap": ctr("item_id") - f.mean(clicks, ctr("item_id"), by="user_id", **SO_FAR),
    "film_shown": f.count(shown, by="item_id", **SO_FAR),
    "user_ctr": ctr("user_id"),
    "user_shown": f.count(shown, by="user_id", **SO_FAR),
    "user_film_ctr": ctr("user_id", "item_id", smoothing=1),
    "user_film_clicks": f.count(clicks, by=("user_id", "item_id"), **SO_FAR),
    "user_film_shown": f.count(shown, by=("user_id", "item_id"), **SO_FAR),
    "tag_count": f.length(groups["tags"]),
    "tags_likeness": f.list_similarity(groups["tags"]),
    "genres_likeness": f.list_similarity(groups["genres"]),
    "vote_cnt_z": f.list_zscore(numbers["vote_cnt"]),
    "user_title_ctr": ctr("user_id", title, smoothing=5),
    "user_title_clicks": f.count(clicks, by=("user_id", title), combine="max", **SO_FAR),
    "user_writer_clicks": f.count(clicks, by=("user_id", writer), **SO_FAR),
    "writer_ctr": ctr(writer, smoothing=20),
    "user_tag_clicks": f.count(clicks, by=("user_id", groups["tags"]), combine="max", **SO_FAR),
    "user_genre_clicks": f.count(clicks, by=("user_id", groups["genres"]), combine="mean", **SO_FAR),
    "era_keenness": keenness(era),
    "appeal_given_users": appeal(ctr("user_id")),
    "appeal_given_rivals": appeal(0.2 * 0.2 / f.list_mean(ctr("item_id"))),
}
for name, number in numbers.items():
    FEATURES[name] = number
    FEATURES[f"{name}_gap"] = number - f.mean(clicks, number, by="user_id", **SO_FAR)
    FEATURES[f"{name}_leaning"] = leaning(number)
for name, group in groups.items():
    FEATURES[f"{name}_ctr"] = ctr(group, smoothing=20)
    FEATURES[f"{name}_lift"] = lift(group)
    FEATURES[f"{name}_keenness"] = keenness(group)
    FEATURES[f"user_{name}_ctr_z"] = f.list_zscore(ctr("user_id", group, smoothing=5))
