import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bistable import InputError, Replicas, Split, clean, load_model, load_run, mnist10k, predict
from bistable.plugins.cleaning.recipe import QUICK
from tests.stored_runs import findings_of, shows
from tests.support import ROOT, TINY, blobs, mentions, summary_of

CLEAN = ["experiment=clean", "logger=none", "hydra.run.dir=out"]
SMALL = [
    "repeats=1",
    "model.hidden=[16]",
    "K=20",
    "clean.refit.lr=0.05",
    "+clean.refit.fewest_steps=1",
]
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
    [verdict] = findings_of("out", "cleaning")
    assert "100 trusted" in outcome.err and "100 trusted" in verdict.detail
    assert shows(outcome.out, verdict)
    suspects = pd.read_csv("out/suspects.csv", dtype={"id": str})
    assert list(suspects) == ["id", "label", "suggested_label", "score", "weight", "flagged"]
    assert len(suspects) == 200 and suspects["score"].is_monotonic_increasing
    assert suspects["flagged"].equals(suspects["score"] < 0.5)
    flagged, truth = (
        set(suspects["id"][suspects["flagged"]]),
        {f"{i:03}" for i in range(0, 200, 10)},
    )
    assert len(flagged & truth) >= 19 and len(flagged - truth) <= 3
    assert set(suspects["label"]) == {"'=cmd", "épée", "<b>"}
    page = Path("out/report.html").read_text()
    assert verdict.text in page and "<td>&lt;b&gt;</td>" in page
    by_class = {row["label"]: row["flagged"] for row in summary_of("out")["cleaning"]["by_class"]}
    assert by_class["épée"] == suspects["flagged"][suspects["label"] == "épée"].sum()
    assert "Flags by class" in page and "Estimated noise from class to class" in page

    new = pd.read_csv("test.csv", dtype={"name": str})
    predicted = predict("out", new.drop(columns="kind").iloc[:, ::-1])
    assert predicted["id"].tolist() == new["name"].tolist()
    assert (predicted["prediction"] == new["kind"]).mean() > 0.95
    with pytest.warns(match="'a'"):
        predict("out", new.assign(a=["many", *new["a"][1:]]))


@pytest.mark.slow
def test_suspects_do_not_depend_on_the_test_data(bistable, planted):
    run = [*CLEAN, *SMALL, *planted, "data.test=test.csv", "report=false", "K=10"]
    bistable(*run)
    test = pd.read_csv("test.csv")
    test.assign(kind=test["kind"].to_numpy()[::-1], a=test["a"] * 2).to_csv("test.csv", index=False)
    bistable(*run, "hydra.run.dir=other")
    assert Path("out/suspects.csv").read_text() == Path("other/suspects.csv").read_text()
    assert Path("out/comparison.csv").read_text() != Path("other/comparison.csv").read_text()


@pytest.mark.slow
def test_folders_of_images_show_their_suspects_as_pictures(bistable):
    digits = mnist10k()
    for i in np.flatnonzero(digits.targets[:600] < 2):
        Path(f"images/{digits.targets[i]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(digits.inputs[i, 0]).save(f"images/{digits.targets[i]}/{i}.png")
    outcome = bistable(
        *CLEAN, *SMALL, "K=20", "data=folder", "data.train=images", "data.size=8", "data.noise=0.3"
    )
    [verdict], warnings = findings_of("out", "cleaning"), findings_of("out", "cleaning_warning")
    assert verdict.numbers["answer"] == "cannot tell" and shows(outcome.out, verdict)
    assert any("trusted" in each.text and shows(outcome.out, each) for each in warnings)
    assert len(pd.read_csv("out/suspects.csv")) == len(list(Path("images").rglob("*.png")))
    assert summary_of("out")["cleaning"]["top"][0]["picture"] in Path("out/report.html").read_text()
    assert "oracle" in outcome.out
    assert (predict("out", "images/1")["prediction"] == "1").mean() > 0.9


@pytest.mark.slow
def test_by_weights_the_suspects_are_the_first_releases(bistable):
    stored = ROOT / "tests/fixtures/released/cleaning"
    shutil.copytree(ROOT / "examples", "examples")
    overrides = [*summary_of(stored)["overrides"], "repeats=1", "report=false"]
    bistable(*overrides, "clean.method=weights", "clean.refit.lr=0.005", "hydra.run.dir=out")
    found, expected = (
        pd.read_csv(Path(f, "suspects.csv"), index_col="id") for f in ("out", stored)
    )
    assert found["weight"].is_monotonic_increasing
    pd.testing.assert_frame_equal(found, expected, check_like=True, rtol=1e-3)

    shutil.copytree(stored, "old")
    old = [*summary_of(stored)["overrides"], "hydra.run.dir=old", "clean.method=scores"]
    assert mentions(bistable(*old, fails=True).err, "clean.method", "weights", "scores")


@pytest.mark.slow
def test_sentences_are_shown_and_an_id_stays_one_cell(bistable):
    words = [("rain", "storm", "cloud", "wind"), ("goal", "match", "team", "score")]
    rng, kinds = np.random.default_rng(0), np.arange(80) % 2
    texts = [" ".join(rng.choice(words[kind], 12)) for kind in kinds]
    ids = ["a\r=cmd()", *map(str, range(79))]
    table = pd.DataFrame({"name": ids, "text": texts, "kind": [1, *kinds[1:]]})
    table.to_parquet("news.parquet")
    data = "data=table data.train=news.parquet data.label=kind data.id=name data.text=text"
    bistable(*CLEAN, *SMALL, *data.split())
    suspects = pd.read_csv("out/suspects.csv")
    assert len(suspects) == 80 and suspects["flagged"].tolist()[:2] == [True, False]
    assert suspects["id"][0].split() == ["a", "=cmd()"]
    assert texts[0] in Path("out/report.html").read_text()


@pytest.mark.slow
def test_the_command_with_the_quick_settings_is_the_call(bistable, planted):
    quick = [f"{key}={value}" for key, value in (QUICK | {"K": 100}).items()]
    bistable(*CLEAN, *planted, *quick, "data.test=test.csv", "repeats=1", "report=false")
    X, checked = (pd.read_csv(f"{name}.csv", index_col="name") for name in ("train", "val"))
    y, checked_y = X.pop("kind"), checked.pop("kind")
    ours = clean(X, y, (checked, checked_y)).suspects.set_index("id").sort_index()
    theirs = pd.read_csv("out/suspects.csv", index_col="id").sort_index()
    np.testing.assert_allclose(ours[["score", "weight"]], theirs[["score", "weight"]], atol=0.01)


@pytest.mark.slow
def test_a_linear_model_is_trained_to_its_optimum(bistable):
    files = {name: ROOT / f"examples/{name}.csv" for name in ("train", "trusted")}
    data = f"data=table data.train={files['train']} data.val={files['trusted']} data.label=species"
    bistable(*CLEAN, *data.split(), "data.id=tag", "model=linear", "seed=1", "report=false")
    train, trusted = (pd.read_csv(file, index_col="tag") for file in files.values())
    X, new = (pd.get_dummies(each.drop(columns="species")) for each in (train, trusted))
    reference = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, train["species"])
    accuracy = pd.read_csv("out/comparison.csv", index_col="method")["accuracy"]
    assert accuracy[["scores", "pooled"]].min() > reference.score(new, trusted["species"]) - 0.015


def test_data_without_classes_are_refused(bistable):
    assert "no classes" in bistable(*CLEAN, *SMALL, "data=regression", fails=True).err


@pytest.mark.slow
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
    with pytest.raises(InputError, match=r"os\.mkdir.*trust_code=True"):
        load_model("out")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wine", "digits"])
def test_the_defaults_work_on_scikit_learns_tables(bistable, name):
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame.sample(frac=1, random_state=0)
    table.assign(sure=np.arange(len(table)) % 4 == 0).to_csv("table.csv", index=False)
    data = "data=table data.train=table.csv data.label=target data.trusted=sure"
    bistable(*CLEAN, *data.split(), "data.noise=0.2", "data.noise_kind=other")
    assert pd.read_csv("out/comparison.csv").query("method == 'scores'")["auroc"].mean() > 0.98
    assert ">nan<" not in Path("out/report.html").read_text()  # of methods that give no scores
