"""What a column's name suggests."""

import re

_OUTCOME = re.compile(
    r"(is|was|has)?click(s|ed)?|tapped|dwell(time)?|cart(s|ed)?|atc|basket|order(s|ed)?|purchases?|purchased|bought|book(ed|ings?)"
    r"|conver(sions?|ted)|revenue|gmv|sold|sales|label|target|outcome|reward|liked|watch(ed|time)|played|skipped"
    r"|bounced?|refund(s|ed)?|returned|applied|点击|购买|下单"
)
# Words that put an outcome before the list: a history, a forecast, or a term of sale.
_EARLIER = re.compile(
    r"hist(ory|orical)?|prev(ious)?|past|prior|last|recent|lifetime|avg|average|mean|rate|ratio|score|p|prob(ability)?"
    r"|pred(icted|iction)?|est(imated)?|expected|window|rank|min|max|sort|ago|since|\d+[dhw]|days?|weeks?"
)
_TOTALS = re.compile(r"ctr|cvr|views|impressions")


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _has(pattern: re.Pattern[str], name: str) -> bool:
    return any(pattern.fullmatch(word) for word in words(name))


def names_a_history(name: str) -> bool:
    return _has(_EARLIER, name)


def names_an_outcome(name: str) -> bool:
    return _has(_OUTCOME, name) and not names_a_history(name)


def names_a_total(name: str) -> bool:
    """Of outcomes, over whatever period."""
    return name not in ("label", "target") and (_has(_OUTCOME, name) or _has(_TOTALS, name))


def names_an_id(name: str) -> bool:
    return bool({"id", "ids", "uuid", "guid", "sku", "ip", "url", "email", "phone", "token"} & set(words(name)[-1:]))
