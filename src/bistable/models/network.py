"""Any `nn.Module` as a function of its parameters, for all replicas at once."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bistable.core.errors import InputError
from bistable.core.params import BUFFER, Params, trainable
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.distributed.sharding import current_sharding
from bistable.distributed.splitting import Splitter, Then
from bistable.models.building import Blueprint, Model
from bistable.models.checks.derivatives import check_derivatives, check_path
from bistable.models.checks.hidden_state import (
    buffers_in_graph,
    examine,
    plain_tensors,
    require_registered,
    stale_cache,
)
from bistable.models.checks.lightning_module import check_lightning_module
from bistable.models.checks.unchecked import WAY_PAST, is_unchecked, naming_the_way_past
from bistable.models.restore import restore
from bistable.models.runners.looped import Held, Looped, start_of
from bistable.models.runners.stacked import StackedMLP
from bistable.models.runners.vectorized import Vectorized
from bistable.models.zoo.mlp import MLP

# A module is checked on this many of the first samples that it is given.
EXAMPLE_SAMPLES = 8


class Network:
    """Runs a model for all replicas, so that a problem can put any loss on its outputs.

    Make it an attribute of the problem. The solver then prepares it, checks its derivatives against
    finite differences, and compiles it on request.

    Args:
        model: What builds the module, called anew for each repeat. It is passed `input_shape`
            and `num_classes` if it names them. A module itself starts every repeat alike.
    """

    stateless = True

    def __init__(self, model: Model = MLP) -> None:
        self.model, self.prepared = model, False
        self._example: Batch | None = None
        #: An error message if the module carries values from one replica over to the next.
        self.leak: str | None = None
        #: Warnings about the parts of the module that are never used.
        self.cautions: list[str] = []

    def __deepcopy__(self, memo: Any) -> "Network":
        """Return the network itself, since it has no state and may hold large constants."""
        return self

    def prepare(self, data: Replicas, logits: int | None = None) -> None:
        """Build the module for the data, and choose the runner that computes its outputs.

        Args:
            data: The replicas, which give the shape of the inputs, the dtype and the device.
            logits: How many numbers the module must return for each sample of the data. With
                None, it may take other inputs and return anything.
        """
        self.build = Blueprint(self.model, data, logits)
        with torch_seeded(0):
            self.module = module = self.build.checked()
            self.cautions = check_lightning_module(module)
            if not is_unchecked(self.model):
                with naming_the_way_past():
                    require_registered(module)
            if logits:
                self.build.require_fit(module)
        #: The frozen tensors that are the same in every repeat. `module` holds them, and y doesn't.
        self.constants = self._constants()
        is_plain_mlp = type(module) is MLP and module.plain and data.pool.features
        self.engine: Looped = (
            StackedMLP(module)  # type: ignore[arg-type]
            if is_plain_mlp and all(p.requires_grad for p in module.parameters())
            else Vectorized(module, self._probe)
        )
        self._splitter = Splitter(self.engine)
        self._example = None
        self.prepared = True
        if logits:
            self._examine(self.build.samples(EXAMPLE_SAMPLES))

    def _constants(self) -> Params:
        """Return the frozen parameters that no seed changes, and the unregistered tensors."""
        frozen: Params = {n: v for n, v in self.module.named_parameters() if not v.requires_grad}
        if frozen:
            with torch_seeded(1):
                other = dict(self.build().named_parameters())
            frozen = {name: v for name, v in frozen.items() if v.equal(other[name].to(v))}
        return {BUFFER + name: v for name, v in (frozen | plain_tensors(self.module)).items()}

    def start(self) -> Params:
        """Return the parameters and buffers of a new module, without an axis of replicas."""
        params = start_of(self.build())
        for name in params.keys() & self.constants.keys():
            if not params.pop(name).to(self.constants[name]).equal(self.constants[name]):
                raise InputError(
                    f"The model's frozen {name.removeprefix(BUFFER)} is the same in some repeats "
                    "and not in others. Keep it by register_buffer."
                )
        return self.engine.start(params)

    def __call__(
        self,
        params: Held,
        batch: Batch | Tensor | Mapping[str, Tensor],
        train: bool = False,
        then: Then = lambda outputs, _: outputs,
    ) -> Any:
        """Return the module's outputs, each tensor with a leading axis of replicas.

        Args:
            params: The tensors that `start` returns, with a leading axis of replicas.
            batch: The module gets the tensors that its `forward` names, or else the inputs. Pass
                your own tensors as `batch.replace(inputs=...)`. Outside of training, a tensor or a
                dictionary of tensors will do too.
            train: Whether dropout is on, and the buffers in `params` get their updated values.
            then: A function of the outputs and their batch alone, which computes a result for each
                sample. That is returned in place of the outputs, so that several processes need
                to exchange only the result.
        """
        if not isinstance(batch, Batch):
            batch = self._as_batch(params, batch, train)
        if self._example is None:
            self._examine(batch)
        if (sharding := current_sharding()).plain:
            return then(self.engine(params, batch, train), batch)
        return self._splitter(params, batch, train, then, sharding)

    @staticmethod
    def _as_batch(params: Held, given: Tensor | Mapping[str, Tensor], train: bool) -> Batch:
        """Wrap bare tensors in a batch, or raise `InputError` in training mode."""
        if train:
            raise InputError(
                "In training, dropout's masks come with the step's batch. Give the network "
                "batch.replace(inputs=...), and not the bare tensor."
            )
        named = {"inputs": given} if isinstance(given, Tensor) else given
        replicas = max(len(value) for value in (*params.values(), *named.values()))
        return Batch(named, np.zeros(replicas, int)).replace(**named)

    def _examine(self, batch: Batch) -> None:
        """Keep the first samples that the module is given, and examine it on them."""
        tensors = {
            name: value[:1, :EXAMPLE_SAMPLES].detach().clone()
            for name, value in batch.shared.items()
        }
        self._example = Batch(tensors, np.zeros(1, int), batch.aliases)
        if self._is_checked:
            with naming_the_way_past():
                self.engine.in_graph |= examine(self.build, self._example)
            if len(self.build.data) > 1 and (cache := stale_cache(self.build, self._example)):
                self.leak = (
                    f"{type(self.module).__name__} computes {cache} from its parameters and keeps "
                    "that, so all replicas would be evaluated with the first one's. Compute it "
                    f"anew in each forward. {WAY_PAST}"
                )
        elif not self._is_tested:
            self.engine.in_graph |= buffers_in_graph(self.build, self._example)

    @property
    def _is_tested(self) -> bool:
        """Whether the module's class itself, and not one of its bases, says `tested = True`."""
        return bool(vars(type(self.module)).get("tested"))

    @property
    def _is_checked(self) -> bool:
        """Whether the checks for users' models apply to this module."""
        return not (self._is_tested or is_unchecked(self.model))

    def _probe(self) -> tuple[Params, Batch]:
        """Return parameters and a batch for two replicas with other weights, samples and masks."""
        assert self._example is not None
        with torch_seeded(0):
            starts = [self.start() for _ in range(2)]
        like = {n: v for n, v in start_of(self.module).items() if n in starts[0]}
        params = {n: torch.stack([start[n] for start in starts]).to(v) for n, v in like.items()}
        tensors = {n: torch.cat([v, v.flip(1)])[:, :4] for n, v in self._example.shared.items()}
        return params, Batch(tensors, np.arange(2), self._example.aliases)

    def check(self, twice_by: Collection[str] = ()) -> list[str]:
        """Raise `InputError` for a wrong derivative, and return cautions for a doubtful one.

        Args:
            twice_by: The names of the parameters whose gradient is differentiated again.
        """
        if self._example is None or not self._is_checked:
            return []
        with naming_the_way_past():
            return check_derivatives(self.build, self._example, self._trainable_among(twice_by))

    def check_path(self, stepped: Collection[str]) -> None:
        """Raise `InputError` if the module's buffers cut the derivative through the inner steps.

        Args:
            stepped: The names of the parameters that the inner steps update.
        """
        if self._example is not None and self._is_checked and self._trainable_among(stepped):
            with naming_the_way_past():
                check_path(self.build, self._example, self.engine.in_graph)

    def _trainable_among(self, names: Collection[str]) -> list[str]:
        """Return those of the names that are trainable parameters of this module."""
        parameters = trainable(start_of(self.module))
        return [name for name in names if name in parameters]

    def module_with(self, params: Mapping[str, Tensor]) -> nn.Module:
        """Return an ordinary module in evaluation mode.

        Args:
            params: The parameters and buffers of one replica, without the axis of replicas.
        """
        return restore(self.build(), {**self.constants, **params})


def networks_of(owner: Any) -> list[Network]:
    """Return the networks among a problem's attributes, also in lists, tuples and dictionaries.

    An object with a `network` attribute, such as a classifier, stands for that network.
    """
    networks = []
    for value in getattr(owner, "__dict__", {}).values():
        if isinstance(value, dict):
            entries = list(value.values())
        elif isinstance(value, list | tuple):
            entries = list(value)
        else:
            entries = [value]
        for entry in entries:
            network = getattr(entry, "network", entry)
            if isinstance(network, Network) and network not in networks:
                networks.append(network)
    return networks
