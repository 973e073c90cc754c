"""How long `compile=true` delays the first outer step, each time in a new process on one core."""

import os
import subprocess
import sys
import time
from argparse import Namespace
from tempfile import TemporaryDirectory

import generic
import torch
from racing import table


def first_step(T: int, cache: str) -> str:
    """All of PyTorch's caches lie in the folder `cache`."""
    folders = {"TMPDIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    command = [sys.executable, __file__, str(T)]
    return subprocess.check_output(command, env=os.environ | folders, text=True).strip()


def report(options: Namespace) -> None:
    with TemporaryDirectory() as one, TemporaryDirectory() as other:
        seconds = {
            "T = 8": first_step(8, one),
            "T = 128": first_step(128, other),
            "T = 32, after T = 8 has filled the cache": first_step(32, one),
        }
    table("The first step with `compile=true`", {generic.MEDIUM: seconds})


if __name__ == "__main__":
    torch.set_num_threads(1)
    contender = generic.by_default(generic.solver(generic.MEDIUM, int(sys.argv[1])), compiled=True)
    start = time.perf_counter()
    contender.step(0)
    print(f"{time.perf_counter() - start:.0f} s")
