"""A training step as compiled code, with its derivative as compiled code of its own.

`torch.compile` cannot differentiate twice, and a step contains a gradient. So the step, and the
product of its Jacobian with an adjoint, are each traced from plain autograd into a graph without
autograd in it, and those graphs are compiled. The backward pass computes the step again.
"""

import logging
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_structure, tree_unflatten

from bistable.core import clock
from bistable.core.attributes import Attributes
from bistable.core.codec import Codec
from bistable.core.counts import prepaid
from bistable.core.errors import InputError
from bistable.core.params import Params, leaves
from bistable.data.batch import Batch

#: (x, y, batch, step size, whether to keep the graph) → the new y. A step that is not
#: differentiated may return any tensors.
Step = Callable[[Params, Params, Batch, Any, bool], Params]
#: For each tensor of x and y, whether its gradient is needed.
Needed = tuple[bool, ...]


def require_compiler(device: torch.device) -> None:
    """Raise `InputError` if compiling for this device needs a C++ compiler and there is none."""
    from torch._inductor.cpp_builder import get_cpp_compiler

    try:
        if device.type == "cpu":
            get_cpp_compiler()
    except RuntimeError:
        raise InputError(
            "compile=true needs a C++ compiler, and there is none. Install g++ or clang++, name "
            "one in the variable CXX, or set compile=false."
        ) from None


class CompiledStep:
    """A step that is compiled once for each shape of batch, and can be differentiated once.

    Args:
        step: The function to compile.
        owner: The problem whose attributes the step reads.
        title: What the message about compiling calls the step.
    """

    stateless = True

    def __init__(self, step: Step, owner: Any, title: str = "the inner step") -> None:
        self.step, self.owner, self.title = step, owner, title
        self._programs: dict[Any, _Program] = {}
        self._codec = Codec(torch.device("cpu"))
        self._attributes = Attributes("problem", owner, self._codec)
        self._first_snapshot: dict[str, Any] | None = None

    def check_owner(self) -> None:
        """Raise `InputError` if an attribute of the problem has changed since the first call.

        Compiled code holds the attributes as constants.
        """
        now = self._attributes.snapshot(self.owner, self._codec)
        if self._first_snapshot is None:
            self._first_snapshot = now
        if changed := [path for path in now if now[path] != self._first_snapshot.get(path)]:
            raise InputError(
                f"{', '.join(changed)} changes in training, and compiled code would not follow. "
                "Keep it in a tensor that you change in place, or set compile=false."
            )

    def __call__(self, x: Params, y: Params, batch: Batch, lr: float) -> Params:
        """Return what the step returns. The first call with new shapes compiles it."""
        shapes = (value.shape for value in batch.shared.values())
        values = [*x.values(), *y.values()]
        key = *shapes, *x, *((value.shape, value.stride()) for value in values)
        if key not in self._programs:
            with clock.paused():
                self.check_owner()
                self._programs[key] = _Program(self.step, x, y, batch, self.title)
                self.check_owner()
        program = self._programs[key]
        like = next(value for value in values if value.is_floating_point())
        results = _Apply.apply(program, program.constants(batch, lr, like), *values)
        return dict(zip(program.result_names, results, strict=True))


class _Program:
    """The forward and backward passes of a step for one shape of batch, compiled on first use.

    Both take flat lists: `values` has the tensors of x and then those of y. The batch and its
    random numbers are inputs too, so that a trace does not record them as constants.
    """

    def __init__(self, step: Step, x: Params, y: Params, batch: Batch, title: str) -> None:
        self.step, self.title = step, title
        self.x_names, self.y_names = list(x), list(y)
        self.seeds, self.aliases = batch.seeds, batch.aliases
        #: The functions by which the step draws random numbers, in the order of its calls.
        self.draws: list[Any] = []
        self.compiled: dict[Any, Callable[..., Sequence[Tensor]]] = {}

        def record(draw: Any) -> list[Tensor]:
            self.draws.append(draw)
            return batch.random(draw)

        with torch.enable_grad():
            recording = Batch(batch.shared, self.seeds, self.aliases, record)
            self.result_names = list(step(x, leaves(y), recording, 0.0, False))

    def constants(self, batch: Batch, lr: float, like: Tensor) -> list[Any]:
        """Return the inputs that are not differentiated: step size, batch and random numbers."""
        tensors = {name: value.contiguous() for name, value in batch.shared.items()}
        return [like.new_full((1,), lr), tensors, [batch.random(draw) for draw in self.draws]]

    def _run(
        self, constants: list[Any], values: list[Tensor], create_graph: bool
    ) -> tuple[Params, Params]:
        """Run the step on new leaves for `values`, and return those leaves and its results."""
        lr, tensors, random = constants
        drawn = iter(random)
        point = leaves({str(i): value for i, value in enumerate(values)})
        listed, n_x = list(point.values()), len(self.x_names)
        x = dict(zip(self.x_names, listed[:n_x], strict=True))
        y = dict(zip(self.y_names, listed[n_x:], strict=True))
        batch = Batch(tensors, self.seeds, self.aliases, lambda _: next(drawn))
        return point, self.step(x, y, batch, lr, create_graph)

    @torch.enable_grad()
    def forward(self, constants: list[Any], values: list[Tensor]) -> list[Tensor]:
        """Return the step's results, with the new y in the memory layout of the old one."""
        _, new = self._run(constants, values, create_graph=False)
        old = dict(zip(self.y_names, values[len(self.x_names) :], strict=True))
        names = self.result_names
        like = [old[name] if name in old else new[name].contiguous() for name in names]
        return _laid_out([new[name] for name in names], like)

    @torch.enable_grad()
    def backward(
        self, needed: Needed, constants: list[Any], values: list[Tensor], adjoints: list[Tensor]
    ) -> list[Tensor]:
        """Return the gradients for the `needed` values, given those for the float results."""
        point, new = self._run(constants, values, create_graph=True)
        floats = [new[name] for name in self.result_names if new[name].is_floating_point()]
        pairs = [(v, a) for v, a in zip(floats, adjoints, strict=True) if v.requires_grad]
        wanted = list(compress(point.values(), needed))
        outputs, weights = zip(*pairs, strict=True)
        return _laid_out(
            torch.autograd.grad(outputs, wanted, weights, materialize_grads=True), wanted
        )

    def call(
        self, needed: Needed | None, constants: list[Any], *lists: list[Tensor]
    ) -> Sequence[Tensor]:
        """Run the compiled `forward`, or with `needed` the compiled `backward`."""
        lr, tensors, random = constants
        flat = list(chain([lr], tensors.values(), *random, *lists))
        if needed in self.compiled:
            return self.compiled[needed](*flat)
        flat = [value.detach() for value in flat]
        name = "forward" if needed is None else "backward"
        function = self.forward if needed is None else partial(self.backward, needed)
        with clock.paused(), prepaid(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch's compiler warns about its own internals
            print(f"Compiling {self.title} ({name}) ...", file=sys.stderr)
            self.compiled[needed] = _compile(function, [constants, *lists], flat)
            return self.compiled[needed](*flat)


def _laid_out(values: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    """Return copies with the strides of `like`, so that every step gets the same layout."""
    return [torch.empty_like(b).copy_(a.detach()) for a, b in zip(values, like, strict=True)]


def _wide_bmm(left: Tensor, right: Tensor) -> Any:
    """Multiply a transposed matrix by a few columns in the other order, which is much faster."""
    if left.is_cpu and left.stride(2) != 1 and right.shape[2] < min(left.shape[1:]):
        return torch.bmm(right.mT, left.mT).mT.contiguous()
    return NotImplemented


def _compile(function: Callable[..., Any], arguments: Any, flat: list[Tensor]) -> Any:
    """Trace `function` on `arguments`, whose tensors are `flat`, and compile the trace."""
    from torch import _inductor

    structure = tree_structure(list(arguments))
    try:
        graph = make_fx(
            lambda *values: function(*tree_unflatten(list(values), structure)),
            decomposition_table={torch.ops.aten.bmm.default: _wide_bmm},
        )(*flat)
    except (RuntimeError, AttributeError, TypeError) as error:
        reason = (str(error).splitlines() or [""])[0][:140]
        raise InputError(
            f"compile=true cannot follow this inner step ({reason}). Its operations must not "
            "depend on the values of tensors. Set compile=false."
        ) from error
    for node in graph.graph.nodes:
        node.meta.pop("val", None)  # Inductor works out the shapes again, and trips over these
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise InputError(
                f"compile=true cannot share the random numbers of {node.target} between twins. "
                "Use nn.Dropout layers alone, or set compile=false."
            )
    # On the CPU, which needs a C++ compiler anyway, the calls of the kernels are compiled too.
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # it looks for CUDA
    options: dict[str, Any] = {"cpp_wrapper": flat[0].is_cpu}
    # `torch.compile` would examine the inputs at each call, and a small step takes a third longer.
    return _inductor.compile(graph, [*flat], options)


class _Apply(torch.autograd.Function):
    """The autograd node of one compiled step."""

    @staticmethod
    def forward(context: Any, program: _Program, constants: list[Any], *values: Tensor) -> Any:
        context.program, context.constants = program, constants
        context.save_for_backward(*values)
        results = tuple(program.call(None, constants, list(values)))
        context.strides = [v.stride() if v.is_floating_point() else None for v in results]
        return results

    @staticmethod
    @once_differentiable
    def backward(context: Any, *adjoints: Tensor) -> Any:
        values, needed = list(context.saved_tensors), context.needs_input_grad[2:]
        laid_out = [
            a if a.stride() == strides else a.new_empty_strided(a.shape, strides).copy_(a)
            for a, strides in zip(adjoints, context.strides, strict=True)
            if strides is not None
        ]
        gradients = iter(context.program.call(needed, context.constants, values, laid_out))
        return None, None, *(next(gradients) if is_needed else None for is_needed in needed)
