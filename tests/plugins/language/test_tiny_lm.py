import torch
from torch.nn.functional import scaled_dot_product_attention

from bistable.plugins.language.tiny_lm import Block, TinyLM


def test_attention_is_that_of_pytorch():
    parts = torch.randn(3, 2, 4, 5, 8, generator=torch.manual_seed(0))
    expected = scaled_dot_product_attention(*parts, is_causal=True)
    torch.testing.assert_close(Block.attend(*parts), expected)


def test_a_token_has_no_say_in_earlier_predictions():
    torch.manual_seed(0)
    model, ids = TinyLM([6], layers=2), torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 9, 5, 6]])
    first, second = model(ids)
    assert ((first - second).abs().amax(dim=1) > 1e-5).tolist() == [False] * 3 + [True] * 3
