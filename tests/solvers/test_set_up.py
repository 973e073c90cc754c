"""A start, or any other set-up, that reads samples sees those of its own replica alone."""

import pytest
import torch

from bistable import SGD, TSGD, UD, Classification, InputError, Level, Reweighting, trainable
from tests.support import mlp, replicas, solver_for, train

JOBS = {
    "no copies": {},
    "control": {"control": True},
    "neighbours": {"neighbours": 2},
    "twin": {"swap": True},
    "folds": {"folds": 2},
    "orders": {"orders": 2},
}


def summary_of_set(data, name):
    """Reads a set in each way that a user might, without a thought for the axis of replicas."""
    drawn, whole = data.draw(name, 5, range(1)), data.look_up(name)
    return drawn.inputs[0].mean() + drawn.inputs.mean() + whole.inputs.sum() / 100


class FromData(Reweighting):
    def __init__(self, name):
        super().__init__(mlp(4))
        self.name = name

    def start(self, data):
        x, y = super().start(data)
        shift = summary_of_set(data, self.name)
        return {"logits": x["logits"] + shift}, y | {"head.bias": y["head.bias"] * shift}


class OneLevelFromData(Classification):
    def __init__(self, name):
        super().__init__(mlp(4))
        self.name = name

    def prepare(self, data):
        super().prepare(data)
        self.data = data

    def start(self):
        w = super().start()
        return w | {"head.bias": w["head.bias"] * summary_of_set(self.data, self.name)}


class SettingUp(TSGD):
    def __init__(self, *args, name, **kwargs):
        super().__init__(*args, **kwargs)
        shift = self.random(lambda: {"logits": summary_of_set(self.data, name)[None]})
        self.x["logits"] += shift["logits"]


BUILDERS = {
    "start": lambda data, name: solver_for(data, FromData(name), UD),
    "solver": lambda data, name: solver_for(data, kind=SettingUp, name=name),
    "one level": lambda data, name: SGD(OneLevelFromData(name), data, inner=Level(lr=0.1)),
}
CASES = [
    (builder, job)
    for builder in BUILDERS
    for job in JOBS
    if builder != "one level" or job not in ("control", "folds")
]


def variables_by_repeat(builder, job, name, repeats, changed=None):
    data = replicas(repeats=repeats, single_level=builder == "one level", **JOBS[job])
    if changed is not None:
        data.sets[name].rows[changed] = data.sets["test"].rows[changed, 0]
    solver = BUILDERS[builder](data, name)
    for k in range(2):
        solver.training_step(k)
    values = [v for part in solver.variables().values() for v in trainable(part).values()]
    return torch.cat([v.reshape(repeats, -1) for v in values], dim=1)


@pytest.mark.parametrize("name", ["val", "train"])
@pytest.mark.parametrize(("builder", "job"), CASES)
def test_a_repeat_depends_neither_on_the_others_nor_on_their_number(builder, job, name):
    three = variables_by_repeat(builder, job, name, 3)
    for changed in (0, 2):
        moved = (variables_by_repeat(builder, job, name, 3, changed) != three).any(dim=1)
        assert moved.tolist() == [repeat == changed for repeat in range(3)]
    for repeats in (1, 2):
        fewer = variables_by_repeat(builder, job, name, repeats)
        torch.testing.assert_close(fewer, three[:repeats], rtol=0, atol=1e-13)


@pytest.mark.parametrize("job", JOBS)
def test_each_replica_starts_from_its_own_validation_set(job):
    class AtMean(Reweighting):
        def start(self, data):
            x, y = super().start(data)
            return {"logits": x["logits"] + data.draw("val", None, range(1)).inputs.max()}, y

    data = replicas(repeats=3, **JOBS[job])
    expected = data.draw("val", None, range(1)).inputs.flatten(1).amax(dim=1)
    torch.testing.assert_close(
        solver_for(data, AtMean(mlp())).x["logits"][:, 0].float(), expected.float()
    )


def preparing(base, name, hook="prepare"):
    class Preparing(base):
        def prepare(self, data):
            super().prepare(data)
            self.data = data
            if hook == "prepare":
                self.centre = data.look_up(name).inputs.mean()

        def join(self, solver):
            if hook == "join":
                self.centre = self.data.draw(name, 4, range(1)).inputs.mean()

    return Preparing(mlp())


@pytest.mark.parametrize("hook", ["prepare", "join"])
@pytest.mark.parametrize("job", [{"repeats": 2}, {"swap": True}, {"neighbours": 1}])
def test_preparing_on_validation_sets_that_differ_is_refused(job, hook):
    with pytest.raises(InputError, match=r"`start`.*repeats=1"):
        train(solver_for(replicas(**job), preparing(Reweighting, "val", hook)), 1)


@pytest.mark.parametrize(("name", "job"), [("val", {"repeats": 2}), ("train", {"swap": True})])
def test_so_it_is_on_one_level(name, job):
    data = replicas(single_level=True, **job)
    with pytest.raises(InputError, match=r"`start`.*repeats=1"):
        train(SGD(preparing(Classification, name), data, inner=Level(lr=0.1)), 1)


def test_one_validation_set_for_all_replicas_may_be_read():
    solver = solver_for(replicas(control=True, orders=2), preparing(Reweighting, "val"))
    assert train(solver, 1)["k"].max() == 1


def test_the_cure_keeps_each_replicas_statistic_untrained():
    class Centred(Reweighting):
        def start(self, data):
            x, y = super().start(data)
            return x, y | {"buffer:centre": data.draw("val", None, range(1)).inputs.mean()}

        def outer_loss(self, x, y, batch):
            return super().outer_loss(x, y, batch) - y["buffer:centre"][:, None]

    solver = solver_for(data := replicas(repeats=2, swap=True), Centred(mlp(4, 4)), T=2)
    train(solver, 2)
    expected = data.draw("val", None, range(1)).inputs.mean(dim=(1, 2))
    torch.testing.assert_close(solver.y["buffer:centre"], expected)


def test_a_run_of_an_earlier_release_goes_on_from_the_start_that_it_had():
    """There, each repeat's start was given the samples of all repeats."""

    def solver():
        return solver_for(replicas(repeats=2), FromData("val"), UD)

    state, resumed, again = solver().get_extra_state(), solver(), solver()
    del state["of_earlier_release"]
    resumed.set_extra_state(state)
    again.set_extra_state(resumed.get_extra_state())
    plain = solver_for(replicas(repeats=2), Reweighting(mlp(4)), UD)
    expected = plain.y0["head.bias"] * summary_of_set(plain.data, "val")
    for each in (resumed, again):
        torch.testing.assert_close(each.y0["head.bias"], expected, rtol=1e-6, atol=0)
