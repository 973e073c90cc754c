import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import datasets
from support import TINY, blobs, summary_of

from bistable import InputError, Replicas, Split, load_model, load_run, mnist10k, predict
from bistable.report.verdicts import did_it_help
from bistable.runs.reading import Run

CLEAN = ["experiment=clean", "logger=none", "hydra.run.dir=out"]
SMALL = ["repeats=1", "model.hidden=[16]", "K=60"]
NAMES = np.array(["=cmd", "épée", "<b>"])


@pytest.fixture
def planted(tmp_path):
    """Three tables. The training rows whose id is a multiple of ten have a wrong label."""
    samples = blobs(n=400, seed=1)
    table = pd.DataFrame(samples.inputs, columns=list("abcdef"))
    wrong = (table.index % 10 == 0) & (table.index < 200)
    table = table.assign(
        kind=NAMES[(samples.targets + wrong) % 3], name=[f"{i:03}" for i in table.index]
    )
    for name, rows in {"train": table[:200], "val": table[200:300], "test": table[300:]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    return [
        "data=table",
        "data.train=train.csv",
        "data.val=val.csv",
        "data.label=kind",
        "data.id=name",
    ]


def test_finds_wrong_labels_under_the_users_names(bistable, planted):
    outcome = bistable(*CLEAN, *SMALL, *planted)
    assert "25 samples that are held out" in outcome.err
    suspects = pd.read_csv("out/suspects.csv", dtype={"id": str})
    assert list(suspects) == ["id", "label", "suggested_label", "weight", "flagged"]
    assert len(suspects) == 200 and suspects["weight"].is_monotonic_increasing
    flagged, truth = (
        set(suspects["id"][suspects["flagged"]]),
        {f"{i:03}" for i in range(0, 200, 10)},
    )
    assert len(flagged & truth) >= 19 and len(flagged - truth) <= 3
    assert set(suspects["label"]) == {"'=cmd", "épée", "<b>"}
    page = Path("out/report.html").read_text()
    assert "Did reweighting help?" in page and "<td>&lt;b&gt;</td>" in page

    new = pd.read_csv("test.csv", dtype={"name": str})
    predicted = predict("out", new.drop(columns="kind").iloc[:, ::-1])
    assert predicted["id"].tolist() == new["name"].tolist()
    assert (predicted["prediction"] == new["kind"]).mean() > 0.95


def test_suspects_do_not_depend_on_the_test_data(bistable, planted):
    run = [*CLEAN, *SMALL, *planted, "data.test=test.csv", "report=false", "K=10"]
    bistable(*run)
    test = pd.read_csv("test.csv")
    test.assign(kind=test["kind"].to_numpy()[::-1], a=test["a"] * 9).to_csv("test.csv", index=False)
    bistable(*run, "hydra.run.dir=other")
    assert Path("out/suspects.csv").read_text() == Path("other/suspects.csv").read_text()
    assert Path("out/comparison.csv").read_text() != Path("other/comparison.csv").read_text()


def test_folders_of_images_show_their_suspects_as_pictures(bistable):
    digits = mnist10k()
    for i in np.flatnonzero(digits.targets[:600] < 2):
        Path(f"images/{digits.targets[i]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.inputs[i, 0]).save(f"images/{digits.targets[i]}/{i}.png")
    outcome = bistable(
        *CLEAN, *SMALL, "K=20", "data=folder", "data.train=images", "data.size=8", "data.noise=0.3"
    )
    assert "not clean" in outcome.err
    assert summary_of("out")["cleaning"]["top"][0]["picture"] in Path("out/report.html").read_text()
    assert "oracle" in outcome.out
    assert (predict("out", "images/1")["prediction"] == "1").mean() > 0.9


def test_a_winning_baseline_is_named(tmp_path):
    accuracy = {
        "reweighting": 0.8,
        "unweighted": 0.6,
        "trusted_only": 0.9,
        "pooled": 0.7,
        "trusted_loss": 0.7,
    }
    rows = [(m, r, a + r / 100 * a) for m, a in accuracy.items() for r in range(3)]
    pd.DataFrame(rows, columns=["method", "repeat", "accuracy"]).to_csv(
        tmp_path / "comparison.csv", index=False
    )
    first, second = did_it_help(Run(tmp_path, "", {}))
    assert first.startswith("A baseline wins: the trusted set alone leads reweighting by 10.10")
    assert second.startswith("Reweighting is ahead of unweighted training by 20.20")


@pytest.mark.parametrize("choice", ["solver=tsgd", "problem=features", "solver=sgd"])
def test_a_loaded_model_has_the_runs_test_loss(bistable, choice):
    bistable(*TINY, choice, "K=3", "model.batch_norm=true", "data.noise=0", "hydra.run.dir=out")
    test = Replicas(mnist10k(), Split(n_train=60, n_val=40, n_test=30), repeats=2).look_up("test")
    loss = torch.nn.functional.cross_entropy(
        load_model("out", repeat=1)(test.inputs[1]), test.targets[1]
    )
    assert loss.item() == pytest.approx(load_run("out")["test_loss"].iloc[-1], rel=1e-5)

    summary = summary_of("out")
    summary["config"]["model"] = {"_target_": "os.mkdir", "path": "made"}
    Path("out/summary.json").write_text(json.dumps(summary))
    with pytest.raises(InputError, match=r"not a plain nn\.Module class"):
        load_model("out")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine", "digits"])
def test_the_defaults_work_on_scikit_learns_tables(bistable, name):
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame.sample(frac=1, random_state=0)
    table.assign(sure=np.arange(len(table)) % 4 == 0).to_csv("table.csv", index=False)
    data = "data=table data.train=table.csv data.label=target data.trusted=sure"
    bistable(*CLEAN, *data.split(), "data.noise=0.2", "data.noise_kind=other", "report=false")
    assert summary_of("out")["results"]["auroc"]["mean"] > 0.93
