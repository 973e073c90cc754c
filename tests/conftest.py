import gc
import importlib
import os
import signal
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "OMP_NUM_THREADS": "1"}
# A shell starts background jobs with Ctrl-C ignored, and the commands would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing the libraries makes millions of objects, and next to no garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True, scope="module")
def frozen_garbage():
    """Each job collects garbage, which would go through all that earlier tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_external_callbacks(monkeypatch):
    """Each new Trainer would search all installed packages for callbacks, and find none."""
    connector = "pytorch_lightning.trainer.connectors.callback_connector"
    monkeypatch.setattr(f"{connector}._load_external_callbacks", lambda _: [])


_merged_configs = {}


@pytest.fixture
def cached_configs(monkeypatch):
    """Merges the packaged config files once for all tests that make the same choices.

    That would otherwise be half of a small launch. A launch that may read any other file, such as
    a user's or a plugin's, merges its own.
    """
    from bistable.cli.config.loader import Loader
    from tests.support import ROOT

    merge = Loader._merged

    def merge_once(loader, name, choices, mode):
        paths = {entry.path for entry in loader.get_search_path().get_path()}
        folders = {path.removeprefix("file://") for path in paths if "/" in path.split("://")[-1]}
        is_packaged = folders == {str(ROOT / "conf")}
        if not is_packaged or any("hydra." in choice for choice in choices):
            return merge(loader, name, choices, mode)
        key = name, choices, mode
        if key not in _merged_configs:
            _merged_configs[key] = merge(loader, name, choices, mode)
        _merged_configs[key].hydra.runtime.cwd = str(Path.cwd())
        return _merged_configs[key]

    monkeypatch.setattr(Loader, "_merged", merge_once)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def command(monkeypatch, capsys, tmp_path, cached_configs):
    """Calls a command's entry point in this process, from an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(main, *arguments):
        monkeypatch.setattr(sys, "argv", ["bistable", *map(str, arguments)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        code = 0
        try:
            main()
        except SystemExit as stop:
            code = stop.code
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        return Outcome(code, *capsys.readouterr())

    return call


@pytest.fixture
def bistable(command):
    """`bistable ...`, which must succeed unless `fails`."""
    from bistable.cli.main import main

    def call(*arguments, fails=False):
        outcome = command(main, *arguments)
        assert (outcome.code != 0) == fails, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return call


@pytest.fixture
def report(command):
    from bistable.cli.report import main

    return lambda *arguments: command(main, *arguments)


@pytest.fixture
def module(tmp_path):
    """Writes a user's file, which the next command imports afresh."""
    names = []

    def write(name, text):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        names.append(name)
        for known in names:
            sys.modules.pop(known, None)
        importlib.invalidate_caches()

    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    yield write
    sys.dont_write_bytecode = before
    for name in names:
        sys.modules.pop(name, None)
