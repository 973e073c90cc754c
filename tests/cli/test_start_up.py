import os
import signal
import subprocess
import sys
import time
import tomllib

import psutil
import pytest
from support import BISTABLE, ROOT, TINY

INTERRUPTED = """
import signal, sys
class Interrupt:
    def find_spec(self, name, *_):
        if name == "{module}":
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Interrupt())
from bistable.cli.{command} import main
main()
"""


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


def test_the_lower_bounds_are_versions_that_import():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert "pydantic>=2.7" not in project["dependencies"]
    assert project["optional-dependencies"]["workspace"] == ["wandb-workspaces>=0.4.14"]
    assert "--resolution lowest-direct" in (ROOT / "Makefile").read_text()
