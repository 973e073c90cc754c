"""The time and memory of `bistable.clean`, each size in a process of its own."""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np


def report() -> None:
    print("\n| Rows | Trusted | CPU seconds | Wall seconds | Peak memory, GB | Before the call |")
    print("| --: |" + " --: |" * 5, flush=True)
    for rows in (5000, 50_000):
        subprocess.run([sys.executable, __file__, str(rows)], check=True)


def _gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _measure(rows: int) -> None:
    from bistable import clean

    rng, trusted = np.random.default_rng(0), np.arange(rows + rows // 25) >= rows
    y = rng.integers(10, size=len(trusted))
    X = rng.standard_normal((len(y), 512), np.float32)
    X += 0.15 * rng.standard_normal((10, 512), np.float32)[y]
    y = np.where(~trusted & (rng.random(len(y)) < 0.2), rng.integers(10, size=len(y)), y)
    before, cpu, wall = _gigabytes(), time.process_time(), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        clean(X, y, trusted)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    sizes = f"{rows} | {trusted.sum()}"
    print(f"| {sizes} | {cpu:.0f} | {wall:.0f} | {_gigabytes():.2f} | {before:.2f} |")


if __name__ == "__main__":
    _measure(int(sys.argv[1]))
