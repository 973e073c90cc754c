"""Where a whole `bistable` job spends its time, and whether it slows down or grows."""

import io
import statistics
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import redirect_stderr, redirect_stdout
from typing import Any
from unittest import mock

import psutil

from bistable.cli.job import running as job
from bistable.cli.main import main
from bistable.plugins.fastpath.lowrank import LowRank


def report(options: Namespace) -> None:
    """Start-up ends with the first step. The job ends when its folder and W&B run are closed."""
    K, calls, ends = options.job_steps, [], []
    estimator, run_job = LowRank.__call__, job.run_job

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = estimator(*args)
        calls.append((start, time.perf_counter() - start, psutil.Process().memory_info().rss))
        return result

    def ending(*args: Any) -> None:
        run_job(*args)
        ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        argv = f"bistable T=32 K={K} threads=1 logger.mode=offline report=false".split()
        with (
            mock.patch.object(LowRank, "__call__", timed),
            mock.patch.object(job, "run_job", ending),
            mock.patch.object(sys, "argv", [*argv, f"hydra.run.dir='{folder}'"]),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            main()
    starts, seconds, memory = zip(*calls[-K:], strict=True)
    early, late = slice(K // 4, K // 2), slice(-K // 4, None)
    slowdown = statistics.median(seconds[late]) / statistics.median(seconds[early])
    growth = max(memory[late]) / max(memory[early])
    print(
        f"A job with T = 32 and K = {K} spends {sum(seconds) / (ends[0] - starts[0]):.0%} of its "
        f"time after start-up in the estimator. From its second quarter to its last, the time per "
        f"step changes {slowdown:.2f}× and the memory {growth:.2f}×."
    )
