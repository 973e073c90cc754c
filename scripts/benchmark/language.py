"""`problem=source_weights` with its default settings, beside plain training on the same tokens."""

import statistics
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from racing import table
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

from bistable.cli.config.schema import checked, describe
from bistable.cli.job.build import ALONE, Builder
from bistable.core.conf import CONF
from bistable.core.memory import PeakMemory
from bistable.training.fit import fit

PRETRAINED, SOURCES, PLAIN = "distilbert/distilgpt2", 5, "a plain AdamW loop"
#: The overrides of each, the outer steps of a round, and the part of `--rounds` that it gets.
MODELS = {
    "`tiny_lm`": ([], 8, 1.0),
    "distilgpt2 with LoRA": (["model=causal_lm", f"model.name={PRETRAINED}"], 1, 0.25),
}
#: Some outer steps, or as many plain ones as those have inner steps.
Step = Callable[[], Any]


def write_corpus(folder: Path) -> list[str]:
    rng = np.random.default_rng(0)
    (folder / "train").mkdir()
    for name in [*(f"train/{source}" for source in range(SOURCES)), "val"]:
        (folder / f"{name}.txt").write_text("".join(rng.choice([*"abcdefgh  "], 20_000)))
    paths = {"train": folder / "train", "val": folder / "val.txt", "root": folder / "cache"}
    return ["data=corpus", *(f"data.{key}='{path}'" for key, path in paths.items())]


def build(*overrides: str) -> Builder:
    with initialize_config_dir(str(CONF), version_base="1.3"):
        hydra = compose("config", list(overrides), return_hydra_config=True).hydra
        return Builder(checked(describe(compose("config", list(overrides)), hydra).config), Path())


def solver(*overrides: str) -> Any:
    builder = build("problem=source_weights", *overrides)
    return builder.solver(builder.data(**ALONE))


def ours(own: Any, steps: int = 1) -> Step:
    """Through Lightning, whose start counts too."""
    return lambda: fit(own, own.k + steps)


def windows(own: Any, name: str) -> Iterator[tuple[Tensor, ...]]:
    """They are read beforehand, so that the others spend no time on it."""
    size = (own.inner if name == "train" else own.outer).batch_size
    batches = own.data.draw(name, size, range(256)).split(size)
    return cycle([(batch.inputs[0], batch["next"][0], batch["group"][0]) for batch in batches])


def ordinary(own: Any) -> tuple[nn.Module, Callable[[Tensor, Tensor], Tensor], list[Tensor]]:
    """The model as its library gives it, with fused attention; each window's loss; what trains."""
    model = own.problem.classifier.network.build.make()
    if pretrained := hasattr(model, "save_adapter"):
        from peft import AutoPeftModelForCausalLM

        with tempfile.TemporaryDirectory() as folder:
            model.save_adapter(folder)
            model = AutoPeftModelForCausalLM.from_pretrained(folder, is_trainable=True)
    for block in () if pretrained else model.blocks:
        block.attend = partial(scaled_dot_product_attention, is_causal=True)

    def losses(ids: Tensor, following: Tensor) -> Tensor:
        logits = model(ids, use_cache=False).logits if pretrained else model(ids)
        each = cross_entropy(logits.flatten(0, 1), following.flatten(), reduction="none")
        return each.view_as(following).mean(dim=1)

    return model.train(), losses, [value for value in model.parameters() if value.requires_grad]


def plain(own: Any, steps: int, losses: Any, trained: list[Tensor]) -> Step:
    optimizer = torch.optim.AdamW(trained, own.inner.lr, weight_decay=0)
    batches = windows(own, "train")

    def step() -> None:
        for _ in range(steps * own.T):
            optimizer.zero_grad()
            losses(*next(batches)[:2]).mean().backward()
            optimizer.step()

    return step


def betty(own: Any, steps: int, model: nn.Module, losses: Any, trained: list[Tensor]) -> Step:
    """With its default, a finite difference that takes the last step for one of SGD."""
    from betty.configs import Config, EngineConfig
    from betty.engine import Engine
    from betty.logging import get_logger
    from betty.problems import ImplicitProblem

    logits = nn.ParameterList([torch.zeros(SOURCES)])
    train, val = windows(own, "train"), windows(own, "val")

    class Inner(ImplicitProblem):
        def get_batch(self) -> Any:
            return next(train)

        def training_step(self, batch: Any) -> Tensor:
            return (SOURCES * logits[0].softmax(0)[batch[2]] * losses(*batch[:2])).mean()

        def trainable_parameters(self) -> list[Tensor]:
            return trained

        meta_trainable_parameters = trainable_parameters

    class Outer(ImplicitProblem):
        def get_batch(self) -> Any:
            return next(val)

        def training_step(self, batch: Any) -> Tensor:
            return losses(*batch[:2]).mean()

    get_logger().disabled = True
    adam = torch.optim.Adam(trained, own.inner.lr)  # it cannot copy an AdamW
    inner = Inner("inner", Config(unroll_steps=own.T), model, adam)
    outer = Outer("outer", Config(), logits, torch.optim.Adam(logits, own.outer.lr))
    links = {"u2l": {outer: [inner]}, "l2u": {inner: [outer]}}
    config = EngineConfig(train_iters=steps * own.T, strategy="cpu")
    return Engine([outer, inner], config, links).run


def peak(step: Step) -> int:
    with PeakMemory() as memory:
        step()
    return memory.peak


def compare(own: Any, steps: int, rounds: int) -> dict[str, str]:
    """The memory is what a step allocates, and the weights and Adam's state that it finds."""
    model, *training = ordinary(own)
    field = {PLAIN: plain(own, steps, *training), "`source_weights`": ours(own, steps)}
    if find_spec("betty"):
        field["Betty"] = betty(own, steps, model, *training)
    held = sum(value.nbytes * (3 if value.requires_grad else 1) for value in model.parameters())
    memory = {name: held + peak(step) for name, step in field.items()}
    seconds = {name: list[float]() for name in field}
    for _ in range(rounds):
        for name, step in field.items():
            began = time.process_time()
            step()
            seconds[name].append(time.process_time() - began)
    ratios = {
        name: f"{np.median(np.divide(seconds[name], seconds[PLAIN])):.2f}×, "
        f"{memory[name] / memory[PLAIN]:.2f}×"
        for name in field
    }
    ms = 1e3 * statistics.median(seconds[PLAIN]) / (steps * own.T)
    return ratios | {PLAIN: f"{ms:.0f} ms a step, {memory[PLAIN] / 1e6:.0f} MB"}


def report(options: Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        corpus, columns = write_corpus(Path(folder)), {}
        for name, (model, steps, part) in list(MODELS.items())[: 2 if find_spec("peft") else 1]:
            rounds = max(round(part * options.rounds), 1)
            columns[name] = compare(solver(*corpus, *model), steps, rounds)
        table("Time and peak memory of one replica", columns)
        own = solver(*corpus)
        short, long = ours(own), ours(solver(*corpus, "T=128"))
        short(), long()
        early = peak(short)
        ours(own, 40)()
        print(
            f"With `tiny_lm`, a step's memory is {peak(long) / early:.2f}× at T = 128, and "
            f"{peak(short) / early:.2f}× after 40 more outer steps.\n"
        )
