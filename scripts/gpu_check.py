"""Try bistable on this machine's GPU for under ten minutes, and write the findings to one file.

python scripts/gpu_check.py [--out gpu-check.txt]
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import TextIO

import torch

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("bistable", "torch", "pytorch-lightning")
PYTEST = ["-m", "pytest", "tests/test_cuda.py", "--verbose", "--tb=short", "--maxfail=10"]
# The parts in their order, each with Python's arguments and the second by which it must be over.
PARTS = {
    "Benchmark": (["scripts/benchmark", "--only", "gpu", "--rounds", "3"], 150),
    "Tests": (PYTEST, 480),
    "Tests that compile": ([*PYTEST, "-m", "slow"], 570),
}


def describe_machine() -> list[str]:
    """Return a line for each GPU, and for the version of each piece of software."""
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [
        *(f"{g.name}, {g.total_memory / 1e9:.0f} GB, capability {g.major}.{g.minor}" for g in gpus),
        f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}",
        f"Python {platform.python_version()} on {platform.platform()}",
        *(f"{name} {version(name)}" for name in PACKAGES),
    ]


def run_part(arguments: list[str], seconds: float, file: TextIO) -> str:
    """Run Python with its output going to `file`, and return how it has ended."""
    file.flush()
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}  # so that a part that is ended leaves all
    command = [sys.executable, *arguments]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=environment, stdout=file, stderr=file, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return "ran out of time"
    return "failed" if done.returncode else "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.txt"))
    path, began = parser.parse_args().out, time.monotonic()
    if not torch.cuda.is_available():
        sys.exit(
            f"Error: PyTorch {torch.__version__} sees no GPU. Run this on a machine with an NVIDIA "
            "GPU, and with a build of PyTorch that suits its driver."
        )
    try:
        file = path.open("w")
    except OSError as error:
        sys.exit(f"Error: {path} cannot be written ({error.strerror}). Name another file by --out.")
    outcomes = []
    with file:
        print("# Machine", *describe_machine(), sep="\n", file=file)
        for name, (arguments, end) in PARTS.items():
            print(f"{name}: ", end="", flush=True)
            print(f"\n# {name}", file=file)
            outcomes.append(run_part(arguments, began + end - time.monotonic(), file))
            print(outcomes[-1])
            print(f"\n{name}: {outcomes[-1]}, at {time.monotonic() - began:.0f} s", file=file)
    print(f"Please send us {path}, whatever it says. It shows paths on this machine.")
    sys.exit(set(outcomes) != {"passed"})


if __name__ == "__main__":
    main()
