"""Against a stand-in on loopback."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import wandb
from wandb.sdk.lib.service import service_process

from bistable.tracking.run import WandbRun
from bistable.tracking.settings import WandbSettings, logged_in, session
from bistable.training.callbacks.recorder import Recorder
from tests.stand_ins import Wandb, serving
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


def test_without_a_login_nothing_is_sent(bistable, service, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    assert "W&B is offline, as you are not logged in" in bistable(*RUN).err
    wandb.teardown()
    assert not service.received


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
