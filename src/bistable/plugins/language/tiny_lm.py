"""A small transformer that predicts the next byte."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt, validate_call
from torch import Tensor, nn

from bistable.core.errors import InputError
from bistable.core.settings import STRICT, Decay


class TinyLM(nn.Module):
    """A small decoder-only transformer with learned position embeddings.

    Args:
        input_shape: The shape (tokens,) of a window. The model takes shorter windows too.
        vocabulary: The number of token ids. The default suits bytes.
        width: The size of each token's hidden state.
        layers: The number of transformer blocks.
        heads: The number of attention heads, which must divide `width`.
        dropout: The rate of dropout after each block's attention and its MLP.
    """

    @validate_call(config=STRICT)
    def __init__(
        self,
        input_shape: Sequence[int],
        vocabulary: PositiveInt = 256,
        width: PositiveInt = 64,
        layers: PositiveInt = 1,
        heads: PositiveInt = 4,
        dropout: Decay = 0.0,
    ) -> None:
        super().__init__()
        if width % heads:
            raise InputError(f"model.heads={heads} must divide model.width={width}. Change one.")
        self.tokens = nn.Embedding(vocabulary, width)
        self.places = nn.Parameter(torch.empty(input_shape[0], width))
        for start in self.tokens.weight, self.places:
            nn.init.normal_(start, std=0.02)
        self.blocks = nn.Sequential(*(Block(width, heads, dropout) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, input_ids: Tensor) -> Tensor:
        """Return next-token logits (samples, tokens, vocabulary) for ids (samples, tokens)."""
        hidden = self.tokens(input_ids) + self.places[: input_ids.shape[1]]
        logits: Tensor = self.head(self.norm(self.blocks(hidden)))
        return logits


class Block(nn.Module):
    """A pre-norm transformer block: causal self-attention and then an MLP, each residual."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        """Return the next hidden states, shaped (samples, tokens, width) like `hidden`."""
        qkv = self.project(self.norm(hidden)).unflatten(2, (3, self.heads, -1))
        attended = self.attend(*qkv.permute(2, 0, 3, 1, 4))
        hidden = hidden + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        result: Tensor = hidden + self.dropout(self.perceptron(hidden))
        return result

    @staticmethod
    def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return causal attention. All tensors are shaped (samples, heads, tokens, head size).

        It is written out because PyTorch's fused attention has no second derivative, and its
        unfused attention is slow.
        """
        tokens, size = query.shape[2:]
        later = torch.full((tokens, tokens), -torch.inf, device=query.device).triu(1)
        return (query * size**-0.5 @ key.mT + later.to(query.dtype)).softmax(dim=3) @ value
