"""The tests of CUDA and `make gpu-check`, on a simulated GPU. Each needs a process of its own."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

PATH = [str(ROOT / "tests/simulated_gpu"), *filter(None, [os.environ.get("PYTHONPATH")])]
SIMULATED = {"PYTHONPATH": os.pathsep.join(PATH), "CUDA_VISIBLE_DEVICES": "0"}


def python(*arguments, env=SIMULATED):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


def test_the_tests_of_cuda_pass(tmp_path):
    options = "-q", "-rfs", "--tb=short", f"--basetemp={tmp_path}", "-p", "no:cacheprovider"
    done = python("-m", "pytest", "tests/test_cuda.py", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    reasons = set(re.findall(r"^SKIPPED .*: (.*)$", done.stdout, re.MULTILINE))
    assert reasons == {"needs real kernels", "needs two GPUs"}, done.stderr


def test_gpu_check_refuses_a_machine_without_a_gpu(tmp_path):
    done = python(
        "scripts/gpu_check.py", "--out", tmp_path / "out", env={"CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 1 and "sees no GPU" in done.stderr
    assert "Traceback" not in done.stderr and not (tmp_path / "out").exists()


def test_gpu_check_reports_each_part_however_it_ends(tmp_path):
    program = """
import sys
sys.path.insert(0, "scripts")
import gpu_check

gpu_check.PARTS = {
    "Stuck": (["-I", "-c", "import time; time.sleep(600)"], 0.1),
    "Wrong": (["-I", "-c", "1 / 0"], 600),
    "Right": (["-I", "-c", "print(6 * 7)"], 600),
}
gpu_check.main()
"""
    done = python("-c", program, "--out", tmp_path / "out")
    assert done.returncode == 1, done.stderr
    in_order = "Simulated GPU.*Stuck: ran out of time.*ZeroDiv.*Wrong: failed.*42.*Right: passed"
    assert re.search(in_order, (tmp_path / "out").read_text(), re.DOTALL)
