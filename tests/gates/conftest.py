import pandas as pd
import pytest

from gates.faults import Logs
from rankmill.times import HOUR


@pytest.fixture
def spoil():
    def spoil(shop, inject, hours=1, before=lambda: None):
        """Adds the shop's next hours with a fault in them. Gives a function that puts the true records back."""
        known = set(shop.root.glob("logs/*/*"))
        shop.advance(hours)
        before()
        true = {path: path.read_bytes() for path in set(shop.root.glob("logs/*/*")) - known}
        catalogue = pd.read_parquet(min(shop.root.glob("logs/items/*"))).drop_duplicates("item_id")
        newest = {"items": catalogue.iloc[:0]}
        for log in {path.parent.name for path in true}:
            newest[log] = pd.concat(
                [pd.read_parquet(p) for p in sorted(true) if p.parent.name == log], ignore_index=True
            )
        start, end = (pd.Timestamp(time, unit="us", tz="UTC") for time in (shop.now - hours * HOUR, shop.now))
        logs = Logs(**newest, catalogue=catalogue, start=start, end=end)
        inject(logs)
        spoiled = [shop.root / "logs" / log / f"spoiled-{shop.now}.parquet" for log in newest]
        for path in true:
            path.unlink()
        for path in spoiled:
            getattr(logs, path.parent.name).to_parquet(path, index=False)

        def mend():
            for path in spoiled:
                path.unlink()
            for path, content in true.items():
                path.write_bytes(content)

        return mend

    return spoil
