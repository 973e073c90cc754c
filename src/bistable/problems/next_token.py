"""A language model under its loss."""

from collections.abc import MutableMapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bistable.core.errors import InputError, first_line
from bistable.core.params import Params
from bistable.core.sharing import current_share
from bistable.data.batch import Batch
from bistable.data.replicas import Replicas
from bistable.data.windows import PADDING
from bistable.problems.classification import Classification

# An evaluation holds about this many logits at a time, in each process.
LOGITS = 2**21


class NextToken(Classification):
    """A sample is a window of tokens, and its loss the mean cross-entropy over the real ones.

    The field `next` has the token that follows each input. The model returns a logit for each
    place and token, bare or as its `logits`.
    """

    classifies = False

    def prepare(self, data: Replicas, outputs: int | None = None) -> None:
        self.network.prepare(data)
        name, window = type(self.network.module).__name__, data.input_shape
        cure = "Use model=tiny_lm or model=causal_lm, with a data.window that the model can take."
        first = data.look_up("train")[:1]
        ids = first.inputs[:1]
        try:
            with torch.no_grad():
                shape = _logits(self.network.module.eval()(ids[0])).shape
        except (RuntimeError, IndexError, TypeError, AttributeError) as error:
            raise InputError(
                f"{name} cannot take this text ({first_line(error)}). {cure}"
            ) from None
        if shape[1:-1] != window:
            raise InputError(f"{name} does not return logits for each token of a window. {cure}")
        self.vocabulary = shape[-1]
        if (needed := data.samples.encoding.get("vocabulary", 0)) > self.vocabulary:
            raise InputError(
                f"The text has {needed} kinds of token, and {name} predicts {self.vocabulary}. Use "
                f"the model's own data.tokenizer, or for tiny_lm set model.vocabulary={needed}."
            )

    def loss(self, w: MutableMapping[str, Tensor], batch: Batch, train: bool = False) -> Tensor:
        losses: Tensor = self.network(w, batch, train, then=_window_losses)
        return losses

    def score(self, w: Params, batch: Batch) -> dict[str, Tensor]:
        size = max(1, LOGITS // (self.vocabulary * batch["next"][0, 0].numel()))
        size *= current_share().size
        return {"loss": torch.cat([self.loss(w, part) for part in batch.split(size)], dim=1)}


def _window_losses(output: Any, batch: Batch) -> Tensor:
    logits, following = _logits(output).flatten(0, 2), batch["next"]
    losses = cross_entropy(logits, following.flatten(), ignore_index=PADDING, reduction="none")
    return losses.view_as(following).sum(dim=2) / (following != PADDING).sum(dim=2)


def _logits(output: Any) -> Tensor:
    logits: Tensor = output if isinstance(output, Tensor) else output["logits"]
    return logits
