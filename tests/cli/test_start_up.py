import ast
import os
import signal
import subprocess
import sys
import time
import tomllib
from importlib import import_module
from importlib.metadata import packages_distributions

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from tests.support import BISTABLE, ROOT, TINY

INTERRUPTED = """
import signal, sys
class Interrupt:
    def find_spec(self, name, *_):
        if name == "{module}":
            signal.raise_signal(signal.SIGINT)
sys.argv[0] = "bistable"
sys.meta_path.insert(0, Interrupt())
from bistable.cli.{command} import main
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "module"), [("main", "hydra"), ("main", "pydantic"), ("report", "pandas")]
)
def test_ctrl_c_during_the_imports_prints_nothing(tmp_path, command, module):
    script = INTERRUPTED.format(command=command, module=module)
    done = subprocess.run([sys.executable, "-c", script, "."], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0.05, 0.3, 1])
def test_ctrl_c_while_workers_start_prints_no_traceback(tmp_path, delay):
    command = [BISTABLE, "-m", *TINY, "T=1,2", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    options = {"cwd": tmp_path, "start_new_session": True, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen(command, **options) as process:
        while process.poll() is None and len(process.children()) < 3:
            time.sleep(0.01)
        time.sleep(delay)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert "Traceback" not in errors and "To continue" in errors


def test_an_avif_image_is_read(tmp_path):
    """Under `make test-oldest`, with the lowest Pillow that is allowed."""
    Image.new("RGB", (8, 8), (200, 10, 10)).save(tmp_path / "red.avif")
    assert Image.open(tmp_path / "red.avif").getpixel((4, 4)) == pytest.approx((200, 10, 10), abs=3)


def test_every_module_imports_and_needs_only_declared_packages():
    """`make test-oldest` runs this too, with the lowest version of each."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"]}
    owners, needed = packages_distributions(), set()
    for path in (ROOT / "src/bistable").rglob("*.py"):
        parts = path.relative_to(ROOT / "src").with_suffix("").parts
        import_module(".".join(parts).removesuffix(".__init__"))
        if path.name == "slurm.py":  # only the launcher of that extra imports it
            continue
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                name = getattr(node, "module", node.names[0].name).split(".")[0]
                needed |= {name} - {"bistable", *sys.stdlib_module_names}
    assert "torch" in needed
    assert not [name for name in needed if not declared & set(map(canonicalize_name, owners[name]))]
