"""Features of a shop's search. No cutoff is written here: the engine lets each list see only what was known."""

from rankmill import features as f

shown, clicks, orders = f.exposures(), f.events("click"), f.events("order")
price, brand, category = f.item("price"), f.item("brand"), f.item("category")
# Roughly how attention falls down a list, so that a rate does not just reflect where an item was placed.
looked_at = f.examinations([1 / position**0.8 for position in range(1, 33)])

FEATURES = {
    "price": price,
    "rating": f.item("rating"),
    "category": category,
    "days_listed": f.age(f.item("listed_at")),
    "text_score": f.logged("text_score"),
    "upstream_percentile": f.upstream(),
    "item_clicks_24h": f.count(clicks, by="item_id", window="24h"),
    "item_ctr_6h": f.rate(clicks, per=looked_at, by="item_id", window="6h", smoothing=5),
    "item_ctr_7d": f.rate(clicks, per=looked_at, by="item_id", window="7d", smoothing=10),
    "item_conversion_7d": f.rate(orders, per=clicks, by="item_id", window="7d", smoothing=20),
    "query_item_ctr_7d": f.rate(clicks, per=looked_at, by=("query", "item_id"), window="7d", smoothing=5),
    "user_brand_clicks_7d": f.count(clicks, by=("user_id", brand), window="7d"),
    "user_price_gap": f.log(price) - f.mean(clicks, f.log(price), by="user_id", window="7d"),
    "session_brand_clicks": f.count(clicks, by=("session_id", brand), window="1h", refresh="live"),
    "price_z": f.list_zscore(price),
    "brand_share": f.list_share(brand),
}
