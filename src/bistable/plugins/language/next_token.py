"""The loss of a language model: the cross-entropy of predicting each next token."""

from collections.abc import MutableMapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from bistable.core.errors import InputError, first_line
from bistable.core.memory import available_bytes
from bistable.core.params import Params
from bistable.core.randomness import torch_seeded
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.distributed.sharding import current_sharding
from bistable.plugins.language.checks import bytes_to_train, sees_later_tokens
from bistable.plugins.language.windows import PADDING
from bistable.problems.classification import Classification

# An evaluation holds about this many logits at a time for each replica, in each process.
LOGITS = 2**21


class NextToken(Classification):
    """A language model with its loss, which takes the place of `Classification` on text.

    A sample is a window of tokens, and its loss is the mean cross-entropy over the tokens that are
    not padding. The batch's field `next` has the token that follows each input. The model returns
    logits (windows, tokens, vocabulary), as a tensor or under the key "logits". Call `try_model`
    after `prepare`.
    """

    classifies = False
    _fewest_scored = 1

    def prepare(self, data: Replicas, outputs: int | None = None) -> None:
        """Build the network for these data. `outputs` is unused: the model has a vocabulary."""
        self.network.prepare(data)

    def try_model(self, data: Replicas, batch_size: int, check_causal: bool) -> None:
        """Raise InputError if the model cannot be trained on these windows. Set `vocabulary`.

        Args:
            data: The run's data, from which one training window is tried.
            batch_size: The windows of a training batch, which must fit into memory.
            check_causal: Whether to refuse a model whose predictions depend on later tokens.
        """
        name, ids = type(self.network.module).__name__, data.look_up("train")[:1].inputs[0]
        cure = "Use model=tiny_lm or model=causal_lm, with a data.window that the model can take."
        self._check_memory(ids, batch_size)
        # A GPU is slow on single windows, and holds as many as it is trained on.
        self._fewest_scored = batch_size if ids.is_cuda else 1
        try:
            with torch.no_grad():
                shape = self._predict({}, ids).shape
        except (RuntimeError, IndexError, TypeError, AttributeError) as error:
            raise InputError(
                f"{name} cannot take this text ({first_line(error)}). {cure}"
            ) from None
        if shape[1:-1] != data.input_shape:
            raise InputError(f"{name} does not return logits for each token of a window. {cure}")
        self.vocabulary = shape[-1]
        if (needed := data.samples.encoding.get("vocabulary", 0)) > self.vocabulary:
            raise InputError(
                f"The text has {needed} kinds of token, and {name} predicts {self.vocabulary}. Use "
                f"the model's own data.tokenizer, or for tiny_lm set model.vocabulary={needed}."
            )
        if check_causal and self._sees_later_tokens(ids, needed or self.vocabulary):
            raise InputError(
                f"{name} is not causal: its prediction at one place changes with later tokens, so "
                "it could read the token that it is to predict. Mask its attention, pad its "
                "convolutions on the left only, or take a decoder such as GPT-2 in place of a "
                "masked model such as BERT. If that is no fault, set +problem.check_causal=false."
            )

    def _predict(self, params: Params, ids: Tensor) -> Tensor:
        """Return the logits in evaluation mode, with `params` in place of the module's own."""
        with torch_seeded(0, ids.device):
            return _logits(functional_call(self.network.module.eval(), params, ids.clone()))

    def _check_memory(self, ids: Tensor, batch_size: int) -> None:
        """Raise InputError if even the dry run of one replica would run out of memory."""
        if ids.is_cuda:  # several GPUs may split the batch
            free, batch_size = torch.cuda.mem_get_info(ids.device)[1], 1
        else:
            free = available_bytes()
        needed = batch_size * bytes_to_train(partial(self._predict, {}), ids)
        if needed > free:
            raise InputError(
                f"With data.window={ids.shape[1]}, a batch of {batch_size} needs about "
                f"{needed / 1e9:,.1f} GB to train, and there are {free / 1e9:.1f} GB. Lower "
                "data.window, or inner.batch_size and outer.batch_size."
            )

    def _sees_later_tokens(self, ids: Tensor, vocabulary: int) -> bool:
        """Return whether the model's predictions on random tokens depend on later tokens.

        Noise is added to the parameters first, since a layer that starts at zero could hide that.
        """
        with torch_seeded(0):
            params = {
                name: value.detach() + 0.02 * torch.randn(value.shape).to(value)
                for name, value in self.network.module.named_parameters()
                if value.requires_grad
            }
            random_ids = torch.randint(vocabulary, ids.shape).to(ids)
        return sees_later_tokens(partial(self._predict, params), random_ids, vocabulary)

    def loss(self, w: MutableMapping[str, Tensor], batch: Batch, train: bool = False) -> Tensor:
        """Return each window's loss under the parameters `w`, shaped (replicas, windows)."""
        losses: Tensor = self.network(w, batch, train, then=_window_losses)
        return losses

    def score(self, w: Params, batch: Batch) -> dict[str, Tensor]:
        """Return each window's "loss", computed in parts so that the logits fit into memory."""
        size = max(1, LOGITS // (self.vocabulary * batch["next"][0, 0].numel()))
        size = max(size * current_sharding().world_size, self._fewest_scored)
        return {"loss": torch.cat([self.loss(w, part) for part in batch.split(size)], dim=1)}


def _window_losses(output: Any, batch: Batch) -> Tensor:
    """Return the mean cross-entropy of each window, from logits (replicas, windows, ...)."""
    logits, following = _logits(output).flatten(0, 2), batch["next"]
    losses = cross_entropy(logits, following.flatten(), ignore_index=PADDING, reduction="none")
    return losses.view_as(following).sum(dim=2) / (following != PADDING).sum(dim=2)


def _logits(output: Any) -> Tensor:
    logits: Tensor = output if isinstance(output, Tensor) else output["logits"]
    return logits
