"""Against a stand-in on loopback."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import wandb
from wandb.sdk.lib.service import service_process

from bistable import Sweep
from bistable.runs.identity import flatten
from bistable.runs.summary import Manifest
from bistable.tracking.run import WandbRun
from bistable.tracking.settings import WandbSettings, logged_in, session
from bistable.tracking.sweep import send
from bistable.tracking.workspace import save_workspace
from bistable.training.callbacks.recorder import Recorder
from tests.stand_ins import Wandb, serving
from tests.stored_runs import noisy, write_run
from tests.support import SMALL, TINY, summary_of

KEY = "a" * 40
RUN = [*SMALL, "T=1", "K=6", "eval_every=2", "report=false", "hydra.run.dir=out"]


@pytest.fixture
def logged_out(monkeypatch, tmp_path):
    wandb.teardown()
    for name in [name for name in os.environ if name.startswith("WANDB_")] + ["NETRC"]:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("HOME", str(tmp_path))
    yield
    wandb.teardown()


@pytest.fixture
def service(logged_out, monkeypatch):
    service = Wandb()
    with serving(service.handler()) as service.url:
        monkeypatch.setenv("WANDB_BASE_URL", service.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        yield service
        wandb.teardown()


def steps_of(service, folder):
    return [row["k"] for row in service.history[summary_of(folder)["wandb"]["id"]]]


@pytest.mark.parametrize("host", [wandb.Settings().base_url.split("//")[1], "api.wandb.ai"])
def test_a_login_is_found_without_a_connection(logged_out, monkeypatch, tmp_path, host):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it connects"))
    monkeypatch.setattr(service_process, "start", lambda *_: pytest.fail("it starts a service"))
    assert not logged_in()
    (tmp_path / ".netrc").write_text(f"machine {host} login user password {KEY}")
    assert logged_in()


def test_without_a_login_nothing_is_sent(service, monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_API_KEY")
    job = WandbRun(WandbSettings(), pytest.fail)
    job.start(tmp_path, id="job", job_type="train")
    assert job.active and not job.online and "`wandb login`" in job.where
    job.finish("finished")
    wandb.teardown()
    assert not service.received


@pytest.mark.slow
def test_a_run_prints_its_address_and_continues_there(bistable, service, monkeypatch):
    save = Recorder.save
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "save", lambda self: save(self) if self.solver.k < 4 else 1 / 0)
        bistable(*RUN, fails=True)
    outcome = bistable(*RUN)
    assert f"W&B: {service.url}/me/bistable/runs/{summary_of('out')['wandb']['id']}" in outcome.err
    assert steps_of(service, "out") == [0, 2, 4, 6]


@pytest.mark.slow
def test_the_pieces_of_an_offline_run_are_uploaded_end_to_end(bistable, service, monkeypatch):
    save, run = Recorder.save, [*RUN, "logger.mode=offline"]
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "save", lambda self: save(self) if self.solver.k < 4 else 1 / 0)
        bistable(*run, fails=True)
    command = bistable(*run).err.split("To upload later: ")[1].splitlines()[0]
    wandb.teardown()
    subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, timeout=100)
    assert steps_of(service, "out") == [0, 2, 4, 6]


def test_the_machine_and_its_repository_stay_private(bistable, service, monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-host")
    for arguments in ("init -q", "remote add origin https://example.invalid/secret-remote"):
        subprocess.run(["git", *arguments.split()], check=True)
    bistable(*RUN)
    sent = b"".join(service.received)
    assert b"val_loss" in sent
    for private in ("secret-host", "secret-remote", "torch==", str(tmp_path), "pytest"):
        assert private.encode() not in sent


@pytest.mark.parametrize("fault", ["bad key", "no network"])
@pytest.mark.slow
def test_a_sweep_tries_the_service_once_and_keeps_records(bistable, service, monkeypatch, fault):
    modes, init = [], wandb.init
    monkeypatch.setattr(wandb, "init", lambda **o: modes.append(o["mode"]) or init(**o))
    monkeypatch.setenv("WANDB_INIT_TIMEOUT", "1")
    sweep = ["-m", *SMALL, "K=2", "report=false", "hydra.sweep.dir=out"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if fault == "no network":
            monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        service.status = 401
        outcome = bistable(*sweep, "T=1,2,3")
    assert modes == ["online", "offline", "offline", "offline"]
    assert outcome.err.count("could not go online") == outcome.err.count("wandb sync") == 1
    assert len(list(Path("out").glob("*/wandb/offline-run-*/*.wandb"))) == 3
    wandb.teardown()
    service.status = 200
    monkeypatch.setenv("WANDB_BASE_URL", service.url)
    assert f"{service.url}/me/bistable/groups/sweep-" in bistable(*sweep, "T=1,2,3,4").err


@pytest.mark.slow
def test_a_sweep_warns_once_when_the_service_fails_on_the_way(bistable, service, monkeypatch):
    log = wandb.Run.log

    def failing(run, *arguments, **options):
        if not run.offline:
            raise wandb.Error("no answer")
        log(run, *arguments, **options)

    monkeypatch.setattr(wandb.Run, "log", failing)
    outcome = bistable("-m", *SMALL, "K=2", "T=1,2,3", "report=false", "hydra.sweep.dir=out")
    assert outcome.err.count("no answer") == 1
    assert len(list(Path("out").glob("*/wandb/offline-run-*/*.wandb"))) == 2


@pytest.mark.parametrize("agent", [False, True])
@pytest.mark.slow
def test_a_failed_start_frees_its_own_id_and_no_other(service, tmp_path, agent):
    mine = wandb.init(mode="offline", id="mine", dir=tmp_path, reinit="create_new")
    service.status, said = 401, []

    def start(id):
        if agent:
            session().sweep_id, session().run_id = "search", id
        job = WandbRun(WandbSettings(), said.append)
        job.start(tmp_path, id="unused" if agent else id, job_type="train")
        return job

    job = start("job")
    assert (job.run.id, job.online) == ("job", False) and len(said) == 1 and "401" in said[0]
    job.finish("finished")
    assert not start("mine").active
    mine.log({"later": 1})
    assert mine.summary["later"] == 1
    mine.finish()


@pytest.mark.slow
def test_sending_a_folder_twice_doubles_nothing(bistable, report, service):
    bistable(*TINY, "T=1", "K=4", "eval_every=2", "hydra.run.dir=out")
    for _ in range(2):
        assert f"W&B: {service.url}" in report("out", "--send").out
    assert steps_of(service, "out") == [0, 2, 4]
    service.status = 401
    outcome = report("out", "--send")
    assert outcome.code == 1 and "401" in outcome.err
    assert not list(Path("out").glob("wandb*"))


def assert_the_workspace_draws_what_the_jobs_have(service, url):
    """Load the workspace as a user would, and return the keys that it draws and groups by."""
    from wandb_workspaces.workspaces import Workspace

    workspace = Workspace.from_url(url)
    jobs = [name for name, run in service.runs.items() if run["jobType"] == "train"]
    drawn = {workspace.settings.x_axis}
    for panel in (panel for section in workspace.sections for panel in section.panels):
        is_line = hasattr(panel, "y")
        keys = {getattr(k, "name", k) for k in ([panel.x, *panel.y] if is_line else panel.metrics)}
        for job in jobs:
            assert keys <= (service.history[job][-1] if is_line else service.summaries[job]).keys()
        drawn |= keys
    groups = [key.name for key in workspace.runset_settings.groupby]
    configs = [flatten(service.config(job)) for job in jobs]
    assert all(any(key in config for config in configs) for key in groups)
    return drawn, {tuple(map(config.get, groups)) for config in configs}


@pytest.mark.slow
def test_tables_arrive_whole_and_the_workspace_comes_back(service, tmp_path):
    folder = tmp_path / "out"
    for seed, size in enumerate((20, 40)):
        added = dict.fromkeys(("heldout_loss", "fold_gap", "top-5 error"), noisy(9)["val_loss"])
        summary = {"wandb": {"id": f"job{size}"}}
        write_run(folder / str(size), noisy(seed) | added, summary, data__n_val=size)
    Manifest(id="sweep", group="mine", command="bistable").write(folder)
    send(folder, folder, files=[])
    sweep = Sweep(folder)
    sent, results = service.table("sweep", "results"), sweep.results()
    pd.testing.assert_frame_equal(sent, results, check_dtype=False)
    assert sent["swap_gap"][1] == pytest.approx(noisy(1)["swap_gap"][-1].mean())
    assert len(service.table("sweep", "repeats")) == 2 * 3
    assert "claim" in set(service.table("sweep", "verdicts")["kind"])

    url = save_workspace(sweep, folder)
    drawn, groups = assert_the_workspace_draws_what_the_jobs_have(service, url)
    assert {"swap_gap", "KT", "stop_k", "top_5_error"} <= drawn and len(groups) == 2
    assert "seconds" not in drawn  # these folders have no timing.csv


@pytest.mark.slow
def test_a_launch_sends_its_tables_and_figure_and_has_a_workspace(bistable, report, service):
    solvers = ["solver=baseline", "solver.kind=uniform,val_only"]
    bistable("-m", *SMALL, *solvers, "K=2", "hydra.sweep.dir=out")
    summary = Manifest.read(Path("out")).id
    [logged] = service.history[summary]
    assert service.files[summary, logged["figure1"]["path"]] == Path("out/figure1.png").read_bytes()
    tables = [key for key, v in logged.items() if isinstance(v, dict) and "artifact_path" in v]
    assert {"results", "comparisons", "verdicts", "repeats", "definitions"} <= set(tables)
    assert all(len(service.table(summary, key)) == logged[key]["nrows"] for key in tables)
    stored = pd.read_csv("out/results.csv")["test_loss"].tolist()
    assert service.table(summary, "results")["test_loss"].tolist() == pytest.approx(stored)

    url = report("out", "--wandb").out.split()[-1]
    drawn, groups = assert_the_workspace_draws_what_the_jobs_have(service, url)
    assert {"seconds", "samples", "test_error"} <= drawn and len(groups) == 2
