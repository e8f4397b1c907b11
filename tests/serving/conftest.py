import pytest

from rankmill import Reranker
from rankmill.times import MINUTE, format_time


@pytest.fixture
def reranker_for(shop):
    """Opens rerankers that look for changes only when told to, and closes them."""
    opened = []

    def open_one(*settings, **options):
        opened.append(Reranker(shop.root, ["serving.poll=1d", *settings], **options))
        return opened[-1]

    yield open_one
    for reranker in opened:
        reranker.close()


@pytest.fixture
def asking(shop):
    """A request for the shop's first items, in upstream order."""

    def request(count=30, **fields):
        candidates = [{"item_id": f"i{n}", "upstream_score": -n, "text_score": 5.0 + n % 7} for n in range(count)]
        context = {"session_id": "s", "query": "black backpack", "user_id": "u3", "device": "mobile"}
        return context | {"ts": format_time(shop.now + 20 * MINUTE), "candidates": candidates} | fields

    return request
