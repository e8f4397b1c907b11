"""A seeded shop whose relevance and position bias are known, to try and to measure the pipeline on."""

from rankmill.simulator.logs import simulate
from rankmill.simulator.shop import DEVICES, Shop, examination

__all__ = ["DEVICES", "Shop", "examination", "simulate"]
