from functools import partial

import pytest

from bistable.core.arguments import bind_accepted


def model(input_shape, num_classes, width=4):
    return input_shape, num_classes, width


@pytest.mark.parametrize(
    ("given", "built"),
    [
        (model, ("offered", 10, 4)),
        (partial(model, input_shape="own"), ("own", 10, 4)),
        (partial(model, "own"), ("own", 10, 4)),
        (partial(model, "own", 3, width=8), ("own", 3, 8)),
    ],
)
def test_what_a_partial_has_bound_by_name_or_by_position_is_kept(given, built):
    assert bind_accepted(given, input_shape="offered", num_classes=10, unknown=1)() == built
