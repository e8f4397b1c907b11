"""Peak memory of training on one machine, against the float32 matrix. Linux only.

    python -m benchmarks.lambdamart_memory [--rows N] [--features N] [--objective NAME]

Counts everything that the process holds beyond its loaded libraries: the matrix, labels, positions and propensities,
and all that training allocates.
"""

import argparse
import re
from pathlib import Path

import numpy as np

from rankmill.config.model import ModelSettings
from rankmill.models.lambdamart import fit
from rankmill.ranking.lists import Lists
from rankmill.ranking.metrics import DEFAULT_GAINS

LENGTH = 20


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def train(rows: int, width: int, objective: str) -> int:
    """Returns the matrix's bytes."""
    rng, count = np.random.default_rng(0), rows // LENGTH
    features = rng.random((count * LENGTH, width), np.float32)
    positions = np.tile(np.arange(1, LENGTH + 1, dtype=np.int32), count)
    propensities = np.tile(1 / np.arange(1, LENGTH + 1, dtype=np.float32), count)
    labels = (rng.random(len(features), np.float32) < features[:, 0] * propensities).astype(np.int8)
    fit(
        Lists(np.full(count, LENGTH, np.int32), features, labels, positions, propensities),
        valid_from=count * 30 // 37,
        names=[str(column) for column in range(width)],
        categorical=[],
        gains=np.array(DEFAULT_GAINS),
        settings=ModelSettings(objective=objective, trees=15),
    )
    return features.nbytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--objective", default="ipw")
    arguments = parser.parse_args()
    train(25_000, 2, arguments.objective)  # loads the kernels
    libraries = resident("VmRSS")
    matrix = train(arguments.rows, arguments.features, arguments.objective)
    peak = resident("VmHWM") - libraries
    print(f"matrix {matrix / 1e6:.0f} MB, peak {peak / 1e6:.0f} MB: {peak / matrix:.3f}x (target under 1.5)")
    print(f"Python and its libraries hold {libraries / 1e6:.0f} MB more")


if __name__ == "__main__":
    main()
