"""Measure speed and memory. Every part prints Markdown.

python scripts/benchmark [--only PART ...] [--T 1 8 32 128] [--rounds 9]
"""

import argparse
import os
import warnings

import cores

# One core for every library, before any of them starts its threads.
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
os.environ["JAX_PLATFORMS"] = "cpu"
cores.use(1)

import commands  # noqa: E402
import compiling  # noqa: E402
import generic  # noqa: E402
import gpu  # noqa: E402
import job  # noqa: E402
import language  # noqa: E402
import precision  # noqa: E402
import processes  # noqa: E402
import resnet  # noqa: E402
import soba  # noqa: E402
import speed  # noqa: E402
import threads  # noqa: E402
import torch  # noqa: E402
import untuned  # noqa: E402

PARTS = {
    "speed": speed.report,
    "threads": threads.report,
    "generic": generic.report,
    "compiling": compiling.report,
    "untuned": untuned.report,
    "soba": soba.report,
    "resnet": resnet.report,
    "language": language.report,
    "processes": processes.report,
    "precision": precision.report,
    "job": job.report,
    "commands": commands.report,
    "gpu": gpu.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--T", type=int, nargs="+", default=[1, 8, 32, 128])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--job-steps", type=int, default=400)
    parser.add_argument("--against", metavar="DIR", help="a checkout to compare launches with")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers' deprecations
    torch.set_num_threads(1)
    for part in options.only:
        PARTS[part](options)


if __name__ == "__main__":
    main()
