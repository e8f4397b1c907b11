"""The shop's vocabulary, and its Arrow columns of ids and times."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

CATEGORIES = (
    "backpack", "blender", "boots", "camera", "chair", "desk", "headphones", "jacket", "kettle", "keyboard",
    "lamp", "mattress", "monitor", "rug", "sneakers", "speaker", "suitcase", "tent", "umbrella", "watch",
)  # fmt: skip
ADJECTIVES = (
    "black", "blue", "classic", "compact", "foldable", "green", "large", "light", "modern", "portable",
    "quiet", "red", "rugged", "slim", "vintage", "white",
)  # fmt: skip
BRANDS = (
    "Alder", "Brightwell", "Corvid", "Dunlin", "Eastmere", "Fenwright", "Glimmer", "Harrowgate", "Inkstone",
    "Juniper", "Kestrel", "Larkspur",
)  # fmt: skip


def identifiers(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def timestamps(micros: np.ndarray) -> pa.Array:
    return pa.array(micros, pa.int64()).cast(pa.timestamp("us", tz="UTC"))
