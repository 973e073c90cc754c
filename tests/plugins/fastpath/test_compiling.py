import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

RUN = """
import numpy as np, torch
from bistable.plugins.fastpath.kernels.arguments import *
from bistable.plugins.fastpath.kernels.compiling import kernel
layer, result = Layer(np.ones((3, 2)), np.ones((1, 2))), np.empty((1, 2))
arguments = (
    result, Model(layer, layer, NONE), as_inputs(torch.ones(1, 3).double(), torch.float64),
    np.zeros(1, np.int64), allocate_gathered(GROUP, 3, 0, torch.float64), np.empty((GROUP, 2)),
)
kernel("outputs.outputs", arguments)(*arguments)
assert result.tolist() == [[4, 4]]
"""


@pytest.mark.slow
def test_numba_is_not_imported_before_a_kernel_runs():
    script = "import sys, bistable.hypergradients.auto; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_compiles_once_beside_a_package_that_cannot_be_written(tmp_path):
    package = tmp_path / "bistable"
    kernels = package / "plugins/fastpath/kernels"
    shutil.copytree(ROOT / "src/bistable", package, ignore=lambda *_: ["__pycache__"])
    # A file in a folder's place stops every user, which permissions do not.
    (kernels / "__pycache__").touch()
    (tmp_path / "no home").touch()

    def messages(count=1, home="home"):
        env = os.environ | {"HOME": str(tmp_path / home), "PYTHONPATH": str(tmp_path)}
        env = {k: v for k, v in env.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
        options = {"env": env, "stderr": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen([sys.executable, "-c", RUN], **options) for _ in range(count)]
        text = "".join(process.communicate()[1] for process in processes)
        assert not any(process.returncode for process in processes), text
        return text

    assert messages(count=2).count("Compiling") == 1
    assert "Compiling" not in messages()
    with (kernels / "products.py").open("a") as file:  # which the kernel only calls
        file.write("\n")
    assert "Compiling" in messages()
    assert "NUMBA_CACHE_DIR" in messages(home="no home")
