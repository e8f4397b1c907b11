"""Which films will this person like? Each saw up to five shuffled lists, so their earlier ones are the evidence."""

from rankmill import features as f

shown, clicks = f.exposures(), f.events("click")
SO_FAR = {"window": "1d", "refresh": "live"}

numbers = {name: f.item(name) for name in ("vote_avg", "runtime", "release_date")}
numbers |= {name: f.log(f.item(name)) for name in ("vote_cnt", "popularity", "budget")}
groups = {name: f.item(name) for name in ("genres", "tags", "actors", "director")}


def ctr(*keys, smoothing=10):
    return f.rate(clicks, per=shown, by=keys, smoothing=smoothing, **SO_FAR)


def lift(group):
    """The user's clicks on the film's group, over those that their own click rate and the group's would predict."""
    expected = f.count(shown, by=("user_id", group), **SO_FAR) * ctr("user_id") * ctr(group, smoothing=20) / ctr()
    return (f.count(clicks, by=("user_id", group), **SO_FAR) + 3) / (expected + 3)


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
}
for name, number in numbers.items():
    FEATURES[name] = number
    FEATURES[f"{name}_gap"] = number - f.mean(clicks, number, by="user_id", **SO_FAR)
    FEATURES[f"{name}_leaning"] = leaning(number)
for name, group in groups.items():
    FEATURES[f"{name}_ctr"] = ctr(group, smoothing=20)
    FEATURES[f"{name}_lift"] = lift(group)
    FEATURES[f"user_{name}_ctr_z"] = f.list_zscore(ctr("user_id", group, smoothing=5))
