"""A run from Python is told from another by the arguments that its parts were built with."""

import inspect
import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import Callback, EarlyStopping
from torch import nn

import bistable as package
from bistable import InputError, Level, Replicas, Reweighting, Role, Samples, Split, run
from bistable.core.arguments import parameter_names
from bistable.data.datasets.gridworld import gridworld
from tests.support import blobs, mlp, replicas, solver_for

pytestmark = pytest.mark.filterwarnings("ignore:.*too few to tell")

# Two values for each argument, by its name, or by its class and its name. The first is the base.
VALUES = {
    "T": (2, 3),
    "inner": (Level(lr=0.1), Level(lr=0.2)),
    "outer": (Level(lr=0.1), Level(lr=0.2)),
    "optimizer": (torch.optim.Adam, partial(torch.optim.Adam, betas=(0.5, 0.9))),
    "hypergradient": (None, package.Neumann()),
    "model": (mlp(3), mlp(3, init_scale=0.5)),
    "N": (2, 3),
    "Q": (2, 3),
    "eta": (0.5, 0.4),
    "penalty": (4.0, 2.0),
    "growth": (0.1, 0.2),
    "tied": (True, False),
    "ramp": (10, 20),
    "low": (None, -1.0),
    "high": (None, 1.0),
    "exponents": ((0.4, 0.6), (0.4, 0.5)),
    "kind": ("uniform", "oracle"),
    "simultaneous": (False, True),
    "tikhonov": (0.1, 0.2),
    "radius": (1.0, 2.0),
    "average": (False, True),
    "rate": (None, "strongly_convex"),
    "K": (None, 5),
    "excess_loss": (False, True),
    "SSGD.hypergradient": (package.Neumann(), package.ConjugateGradient()),
    "per_class": (1, 2),
    "method": ("anil", "maml"),
    "ways": (2, 3),
    "shots": (1, 2),
    "queries": (1, 2),
    "features": (64, 4),
    "discount": (0.9, 0.8),
    "per": ("layer", "model"),
    "start_at": (-7.0, -6.0),
    "ceiling": (0.25, None),
    "WeightNet.hidden": (3, 4),
    "integral": (True, False),
    "normalize": (False, True),
    "iterations": (2, 3),
    "auxiliary_lr": (None, 0.2),
    "period": (None, 2),
    "damping": (None, 0.5),
    "samples": (8, 9),
    "steps": (1, 2),
    "segment": (None, 1),
    "guarded": (True, False),
    "check_causal": (True, False),
    "block_rows": (None, 8),
    "lr": (0.1, 0.2),
    "batch_size": (4, None),
    "weight_decay": (0.0, 0.1),
    "schedule": ("constant", "inverse"),
    "milestones": ((0.5, 0.75), (0.5,)),
    "gamma": (0.1, 0.2),
    "warmup": (0.0, 0.1),
    "clip": (None, 1.0),
    "nesterov": (False, True),
    "Level.optimizer": ("adam", "adamw"),
    "momentum": (0.0, 0.5),
    "betas": ((0.9, 0.999), (0.0, 0.5)),
    "eps": (1e-8, 1e-6),
    "n_train": (20, 21),
    "n_val": (12, 13),
    "n_test": (12, 13),
    "noise": (0.2, 0.3),
    "noise_kind": ("pairs", "other"),
    "pairs": (None, [("0", "1")]),
    "classes": (None, ["1", "0"]),
    "balanced": (False, True),
    "imbalance": (1.5, 2.0),
    "thin_after_split": (False, True),
    "augment": (False, True),
    "max_norm": (None, 1.0),
    "repeats": (1, 2),
    "seed": (0, 1),
    "swap": (False, True),
    "neighbours": (0, 1),
    "folds": (0, 2),
    "control": (False, True),
    "orders": (1, 2),
    "sampling": ("uniform", "epochs"),
    "single_level": (False, True),
    "hold_out": (None, False),
    "dtype": (torch.float32, torch.float64),
    "split": (Split(n_train=20), Split(n_train=21)),
    "input_shape": ((6,), (2, 3)),
    "hidden": ([3], [4]),
    "activation": ("elu", "tanh"),
    "init_scale": (1.0, 0.5),
    "dropout": (0.1, 0.2),
    "batch_norm": (False, True),
    "shift": (0, 1),
    "depth": (8, 14),
    "width": (1, 2),
}
# These are changed through the arguments of their own classes, or change no result.
NOT_VARIED = {"self", "args", "kwargs", "problem", "data", "source", "device", "workers"}
FIXED = {"SSGD.T": 1, "MLP.num_classes": 3, "MLP.input_shape": (2, 3)}
FIXED |= {"ResNet.num_classes": 3, "ResNet.input_shape": (1, 2, 3)}


def solver_with(kind, arguments):
    """Return a solver that has one part of this public class, built with these arguments."""
    if issubclass(kind, package.Solver):
        if kind.single_level:
            return kind(package.Classification(mlp()), replicas(single_level=True), **arguments)
        return kind(Reweighting(mlp(3)), replicas(), **arguments)
    if kind is Replicas:
        source = blobs(60)
        source = Samples(source.inputs, source.targets, source.classes, np.arange(60) % 2)
        data = Replicas(source, **arguments)
        if arguments["single_level"]:
            return package.SGD(package.Classification(mlp()), data, inner=Level(lr=0.1))
        return solver_for(data)
    torch.manual_seed(0)  # a built module brings its initial weights
    part = kind(**arguments)
    if kind is Split:
        return solver_for(Replicas(blobs(shape=(1, 2, 3)), part))
    if kind is Level:
        return solver_for(inner=part)
    if kind in (package.MLP, package.ResNet):
        return solver_for(replicas(blobs(shape=arguments["input_shape"])), Reweighting(part))
    if isinstance(part, package.Hypergradient):
        return solver_for(hypergradient=part, problem=Reweighting(mlp(3)))
    if kind is package.Classification:
        return package.SGD(part, replicas(single_level=True), inner=Level(lr=0.1))
    if kind is package.FewShot:
        tasks = replicas(part.source(blobs(classes=16)), 4, 4, 4, noise=0)
        return solver_for(tasks, part, package.UD, inner=Level(lr=0.1, batch_size=None))
    if kind is package.Reward:
        return solver_for(replicas(gridworld(size=2), noise=0), part, T=2)
    if kind is package.SourceWeights:
        source = blobs()
        groups = {"group": np.arange(400) % 2}
        source = Samples(source.inputs, source.targets, source.classes, fields=groups)
        return solver_for(replicas(source), part)
    return solver_for(problem=part, kind=package.UD)


def varied_arguments(kind):
    names = parameter_names(kind) - NOT_VARIED
    return sorted(name for name in names if f"{kind.__name__}.{name}" not in FIXED)


def public_classes():
    families = package.Solver, package.Problem, package.Hypergradient
    others = Level, Split, Replicas, package.MLP, package.ResNet, package.Classification
    classes = filter(inspect.isclass, (getattr(package, name) for name in package.__all__))
    parts = [kind for kind in classes if issubclass(kind, (*families, *others))]
    usable = [k for k in parts if not inspect.isabstract(k) and k is not package.BilevelSolver]
    return list(filter(varied_arguments, usable))


@pytest.mark.parametrize("kind", public_classes(), ids=lambda kind: kind.__name__)
def test_a_change_of_any_argument_is_refused(tmp_path, kind):
    prefix = f"{kind.__name__}."
    values = {name: VALUES.get(prefix + name) or VALUES[name] for name in varied_arguments(kind)}
    base = {name: first for name, (first, _) in values.items()}
    base |= {key.removeprefix(prefix): v for key, v in FIXED.items() if key.startswith(prefix)}
    first = run(solver_with(kind, base), tmp_path, K=1)
    for name, (_, other) in values.items():
        changed = solver_with(kind, base | {name: other})
        with pytest.raises(InputError, match="another config"):
            run(changed, tmp_path, K=1)
    assert run(solver_with(kind, base), tmp_path, K=1).equals(first)


SAMPLES = {
    "inputs": np.linspace(0, 1, 600).reshape(100, 6),
    "targets": np.arange(100) % 2,
    "classes": ["a", "b"],
    "roles": np.arange(100) % len(Role),
    "fields": {"group": np.arange(100) // 50},
}
OTHER_SAMPLES = {
    "inputs": np.linspace(0, 2, 600).reshape(100, 6),
    "targets": np.arange(100) // 50,
    "classes": ["b", "a"],
    "roles": np.arange(1, 101) % len(Role),
    "ids": list(map(str, range(100))),
    "novel": [1],
    "fields": {"document": np.arange(100) % 30},
    "groups": ["x", "y"],
    "aliases": {"x": "inputs"},
    "benchmark": True,
    "lengths": np.full(100, 2),
    "scored": 5,
}


def test_a_change_of_any_argument_of_the_samples_is_refused(tmp_path):
    only_shown = {"cells", "encoding", "notes", "pictures"}
    about_doubts = {"allow", "examined", "copies_only"}  # no run from Python computes with these
    assert parameter_names(Samples) == {*OTHER_SAMPLES, *only_shown, *about_doubts}
    run(solver_for(replicas(Samples(**SAMPLES))), tmp_path, K=1)
    for name, other in OTHER_SAMPLES.items():
        changed = solver_for(replicas(Samples(**SAMPLES | {name: other})))
        with pytest.raises(InputError, match="other data"):
            run(changed, tmp_path, K=1)


class Forgetful(Reweighting):
    """It keeps no attribute for its argument."""

    def __init__(self, *anything, **named):
        super().__init__(mlp())


@dataclass
class Shifted:
    by: object

    def __call__(self, solver):
        return {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([1, 2], [1, 3]),
        ({"a": {"b": 1}}, {"a": {"b": 2}}),
        (math.inf, None),
        (math.nan, math.inf),
        (torch.arange(100.0), torch.arange(100.0).flip(0)),
        (np.eye(2), 2 * np.eye(2)),
        ([nn.Tanh, nn.ReLU], [nn.Tanh, nn.ELU]),
        (nn.CrossEntropyLoss, nn.NLLLoss),
        (partial(max, 1), partial(max, 2)),
        (Shifted((1, 2)), Shifted((1, 3))),
        (Level(lr=1), Level(lr=2)),
    ],
)
def test_any_kind_of_value_tells_a_users_own_problems_apart(tmp_path, one, other):
    first = run(solver_for(problem=Forgetful(one, named=one)), tmp_path, K=1)
    for problem in Forgetful(other, named=one), Forgetful(one, named=other):
        with pytest.raises(InputError, match=r"another config: problem\."):
            run(solver_for(problem=problem), tmp_path, K=1)
    assert run(solver_for(problem=Forgetful(one, named=one)), tmp_path, K=1).equals(first)


class Renaming(Callback):
    def __init__(self, threshold):
        self.t = threshold

    def measure(self, solver):
        return {}


def test_so_do_bound_methods_and_each_of_several_callbacks_of_one_class(tmp_path):
    def launch(first=1, second=2, measured=3):
        extras = {"callbacks": [Renaming(first), Renaming(second)]}
        return run(solver_for(), tmp_path, K=1, measurements=[Renaming(measured).measure], **extras)

    launch()
    for name in ("first", "second", "measured"):
        with pytest.raises(InputError, match=r"\.t \D*\d\D+9\b"):
            launch(**{name: 9})


def test_callbacks_measurements_and_later_assignments_count_too(tmp_path):
    def launch(patience=3, by=1, start_at=-7.0):
        problem = package.WeightDecay(mlp())
        problem.start_at = start_at
        extras = {"callbacks": [EarlyStopping("val_loss", patience=patience)]}
        return run(solver_for(problem=problem), tmp_path, K=1, measurements=[Shifted(by)], **extras)

    launch()
    for name in ("patience", "by", "start_at"):
        with pytest.raises(InputError, match=f"{name} is"):
            launch(**{name: 2})
