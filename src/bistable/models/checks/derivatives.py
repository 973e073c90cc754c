"""Checking a model's first and second derivatives against finite differences, before it trains.

The check runs in float64, through the very calls that training makes.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from bistable.core.errors import Caution, InputError
from bistable.core.params import BUFFER, Params, added, dot, gradient, leaves, trainable
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.models.batch_norm import remove_synchronization
from bistable.models.building import Blueprint, copied
from bistable.models.calling import call
from bistable.models.checks.differences import Verdict, judge_slope
from bistable.models.ids import embeddings
from bistable.models.runners.looped import Looped, start_of

# The number of samples in the batch on which derivatives are checked.
SAMPLES = 4
# A derivative that finite differences cannot decide is tried at up to so many points.
POINTS = 3
CHECKPOINTING = (
    "{} uses activation checkpointing, which would recompute with other weights than a replica's. "
    "Remove it; hypergradient=unrolled hypergradient.segment=8 saves memory instead."
)


def any_loss(outputs: Any) -> Tensor:
    """Return a generic scalar loss of a model's outputs, for testing derivatives.

    It is smooth, weighs each output differently, and does not saturate. Huge values, such as masked
    logits, are ignored.
    """
    floats = [v for v in tree_leaves(outputs) if isinstance(v, Tensor) and v.is_floating_point()]
    if not floats:
        raise InputError(
            "The model returns no tensor of floats. Return one, or a tuple or a dictionary of them."
        )
    values = torch.cat([value.flatten() for value in floats])
    weights = torch.arange(len(values), device=values.device).to(values).square().sin() + 0.5
    return (weights * values.where(values.abs() < 1e8, 0).asinh()).sum() / len(values) ** 0.5


@torch.enable_grad()
def check_derivatives(build: Blueprint, example: Batch, twice_by: Collection[str]) -> list[str]:
    """Raise `InputError` for a wrong derivative, and return cautions for a doubtful one.

    Args:
        build: Builds the module.
        example: A batch for one replica.
        twice_by: The names of the parameters whose gradient the solver differentiates again.
    """
    with torch_seeded(0):
        probe = _Probe.of(build, example)
        cautions = probe.first_order(train=True) or probe.first_order(train=False)
        if twice_by:
            cautions += probe.second_order(twice_by, compare=not cautions)
        if probe.precise:
            return cautions
        if probe.is_checkpointed():
            raise InputError(CHECKPOINTING.format(probe.name))
        return [
            Caution(f"{probe.name} does not run in float64, so its derivatives were not checked.")
        ]


@torch.enable_grad()
def check_path(build: Blueprint, example: Batch, in_graph: Collection[str]) -> None:
    """Raise `InputError` if training updates a buffer in a way that autograd does not follow.

    Buffers such as running statistics lead from the parameters of one inner step to the later
    steps, and to the outer loss in evaluation mode.

    Args:
        build: Builds the module.
        example: A batch for one replica.
        in_graph: The names of the buffers that derivatives pass through.
    """
    with torch_seeded(0):
        probe = _Probe.of(build, example, in_graph)
        after = probe.fixed | probe.point
        probe.runner(after, probe.batch, True)
        updated = [
            name.removeprefix(BUFFER)
            for name, old in probe.fixed.items()
            if name not in probe.point and old.is_floating_point() and not after[name].equal(old)
        ]

        def losses_in_turn(point: Params) -> Tensor:
            state = probe.fixed | point  # each pass in training mode replaces its buffers
            return any_loss([probe.runner(state, probe.batch, t) for t in (True, True, False)])

        if not updated or probe.judge(losses_in_turn) is not Verdict.WRONG:
            return
        if probe.first_order(train=True) or probe.first_order(train=False):
            return  # a single pass is in doubt already, and `check_derivatives` has said so
        names = [name for name in updated if name not in probe.runner.in_graph] or updated
        raise InputError(
            f"{probe.name} updates `{'`, `'.join(names[:3])}` outside of the graph, so the "
            "hypergradient would miss a part of the path to the outer loss. Assign the new "
            "value without no_grad or detach, or use a solver that does not differentiate "
            "through its steps, such as solver=soba."
        )


class _DetectLowPrecision(TorchFunctionMode):
    """A mode that detects a differentiable result in less than float64, as after `.float()`."""

    rounded = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_floating_point():
            # Within a custom function, only the arguments say that they depend on a parameter.
            tracked = any(isinstance(v, Tensor) and v.requires_grad for v in (result, *args))
            self.rounded |= tracked and result.dtype != torch.float64
        return result


class _Probe:
    """One replica of the model, whose derivatives are compared with finite differences.

    The parameters are moved a little from their start, so that no layer is zero or on a kink.
    """

    def __init__(
        self, build: Blueprint, example: Batch, dtype: torch.dtype, in_graph: Collection[str]
    ) -> None:
        self.build = lambda: build().to(build.data.pool.device, dtype)
        floats = {n: v.to(dtype) for n, v in example.shared.items() if v.is_floating_point()}
        self.batch = example.replace(**floats)[:SAMPLES]
        self.runner = Looped(self.build(), in_graph)
        self.name = type(self.runner.module).__name__
        self.fixed = {name: value[None] for name, value in start_of(self.runner.module).items()}
        self.point = self.new_point()
        with _DetectLowPrecision() as notice:
            self.loss(leaves(self.point))
        #: Whether finite differences can be trusted.
        self.precise = dtype == torch.float64 and not notice.rounded

    @classmethod
    def of(cls, build: Blueprint, example: Batch, in_graph: Collection[str] = ()) -> "_Probe":
        """Return a probe in float64, or in the data's dtype if the model fails in float64."""
        try:
            return cls(build, example, torch.float64, in_graph)
        except (RuntimeError, TypeError):
            return cls(build, example, build.data.pool.dtype, in_graph)

    def new_point(self) -> Params:
        """Return the initial parameters plus a small random step."""
        return added(trainable(self.fixed), self.direction(), 0.05)

    def direction(self) -> Params:
        """Return a random direction as large as the parameters, and zero in rows for padding."""
        direction = {
            name: torch.randn(v.shape).to(v) * v.square().mean().sqrt().clamp(min=0.01)
            for name, v in trainable(self.fixed).items()
        }
        padding_rows: dict[Any, Any] = {
            m.weight: m.padding_idx for m in embeddings(self.runner.module)
        }
        for name, value in self.runner.module.named_parameters():
            if name in direction and padding_rows.get(value) is not None:
                direction[name][0, padding_rows[value]] = 0
        return direction

    def loss(self, point: Params, train: bool = True) -> Tensor:
        return any_loss(self.runner(self.fixed | point, self.batch, train))

    def judge(self, function: Callable[[Params], Tensor]) -> Verdict:
        """Return whether autograd has the slope of this function along a random direction."""
        verdict = self._judge_at(self.point, function)
        for _ in range(POINTS - 1):
            if verdict is Verdict.UNDECIDED and self.precise:
                verdict = self._judge_at(self.new_point(), function)
        return verdict

    def _judge_at(self, point: Params, function: Callable[[Params], Tensor]) -> Verdict:
        v, point = self.direction(), leaves(point)
        [slope] = gradient(function(point), point)  # which raises if there is no derivative
        if not self.precise:
            return Verdict.UNDECIDED

        def along(step: float) -> float:
            return function(leaves(added(point, v, step))).item()

        scale = sum((slope[name] * v[name]).norm().item() for name in v)
        return judge_slope(dot(slope, v).item(), along, scale)

    def slope(self, point: Params, names: Collection[str], **options: Any) -> Params:
        """Return the gradient of the loss at `point`, with respect to the parameters `names`."""
        return gradient(self.loss(point), {name: point[name] for name in names}, **options)[0]

    def first_order(self, train: bool) -> list[str]:
        """Check the gradient in training or evaluation mode, and return cautions.

        A gradient that is missing, or wrong with a custom backward pass or checkpointing in the
        graph, raises InputError. Any other mismatch may be a deliberate `detach()`, and only gets a
        caution.
        """
        try:
            verdict = self.judge(partial(self.loss, train=train))
        except RuntimeError as error:
            raise self.refusal(1, f"cannot be differentiated ({_short_message(error)})") from error
        if verdict is Verdict.RIGHT:
            return []
        if verdict is Verdict.UNDECIDED:
            return [self.undecided("gradient")]
        if self.is_checkpointed() or _has_custom_function(self.loss(leaves(self.point))):
            raise self.refusal(1, "has a gradient that finite differences contradict")
        return [
            Caution(
                f"The gradient of {self.culprit(1)} differs from finite differences, as it does "
                "after a detach(). Hypergradients then are not derivatives of the outer loss."
            )
        ]

    def second_order(self, names: Collection[str], compare: bool) -> list[str]:
        """Raise InputError for a missing second derivative and, if `compare`, for a wrong one.

        The function that is checked is the gradient for `names`, times a random direction.
        """
        u = self.direction()

        def projected_gradient(point: Params) -> Tensor:
            return dot(self.slope(point, names, create_graph=True), u).sum()

        try:
            verdict = self.judge(projected_gradient)
        except RuntimeError as error:
            raise self.refusal(2, f"has no second derivative ({_short_message(error)})") from error
        if verdict is Verdict.RIGHT or not compare:
            return []
        if verdict is Verdict.UNDECIDED:
            return [self.undecided("second derivative")]
        raise self.refusal(2, "has a second derivative that finite differences contradict")

    def undecided(self, derivative: str) -> Caution:
        """Return the caution for a derivative that finite differences cannot judge."""
        return Caution(
            f"The {derivative} of {self.name} was not checked, since its finite differences do "
            "not settle at any step length."
        )

    def is_checkpointed(self) -> bool:
        """Return whether the model uses activation checkpointing, reentrant or not."""
        try:
            with disable_saved_tensors_hooks("checkpointing"):
                nodes = _graph_nodes(self.loss(leaves(self.point)))
                return "CheckpointFunctionBackward" in map(_node_type, nodes)
        except RuntimeError as error:
            return "checkpointing" in str(error)

    def refusal(self, order: int, fault: str) -> InputError:
        """Return the error for a `fault` in the derivative of this `order`, naming its cause."""
        if self.is_checkpointed():
            return InputError(CHECKPOINTING.format(self.name))
        cure = "Write that layer with PyTorch's plain operations"
        cure += ", or use a solver that needs no second derivative." if order == 2 else "."
        return InputError(f"{self.culprit(order)} {fault}. {cure}")

    def culprit(self, order: int) -> str:
        """Name the innermost layer that fails PyTorch's gradcheck, or else the whole model."""
        module, calls = self.build().train(), []
        remove_synchronization(module)
        layers = copied(module)
        for name, layer in module.named_modules():
            layer.register_forward_hook(lambda _, args, __, name=name: calls.append((name, args)))
        call(module, {name: v[0] for name, v in self.batch.shared.items()}, self.batch.aliases)
        if not self.precise:
            return self.name
        for name, args in calls[:-1]:  # the last call is that of the whole model
            if not _passes_gradcheck(layers.get_submodule(name), args, order):
                return f"{self.name}'s layer `{name}` ({type(layers.get_submodule(name)).__name__})"
        return self.name


def _passes_gradcheck(layer: nn.Module, args: tuple[Any, ...], order: int) -> bool:
    """Return whether a layer passes `gradcheck`, or `gradgradcheck` for order 2, near `args`."""
    inputs = [v.detach() if isinstance(v, Tensor) else v for v in args]
    float_indices = [
        i for i, v in enumerate(inputs) if isinstance(v, Tensor) and v.is_floating_point()
    ]
    names = [name for name, value in layer.named_parameters() if value.requires_grad]

    def run(*values: Tensor) -> Any:
        changed = dict(zip(float_indices, values, strict=False))
        arguments = tuple(changed[i].clone() if i in changed else v for i, v in enumerate(inputs))
        state = {name: value.clone() for name, value in layer.named_buffers()}
        with torch_seeded(0, values[0].device):
            state |= dict(zip(names, values[len(float_indices) :], strict=True))
            return torch.func.functional_call(layer, state, arguments)

    starts = [*(inputs[i] for i in float_indices), *map(layer.get_parameter, names)]
    values = [(v.detach() + 0.01 * torch.randn_like(v)).requires_grad_() for v in starts]
    check: Any = torch.autograd.gradcheck if order == 1 else torch.autograd.gradgradcheck
    with suppress(TypeError, ValueError, AttributeError):  # it cannot be called on its own
        try:
            check(run, values, fast_mode=True, check_undefined_grad=False)
        except RuntimeError:
            return False
    return True


def _graph_nodes(value: Tensor) -> set[Any]:
    """Return all nodes of the autograd graph that leads to `value`."""
    nodes, waiting = set(), [value.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [following for following, _ in node.next_functions]
    return nodes


def _node_type(node: Any) -> str:
    return type(node).__name__


def _has_custom_function(value: Tensor) -> bool:
    return any(isinstance(node, BackwardCFunction) for node in _graph_nodes(value))


def _short_message(error: Exception) -> str:
    return (str(error).splitlines() or [type(error).__name__])[0][:100].rstrip(".")
