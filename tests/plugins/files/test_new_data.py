"""The warnings about new data."""

import numpy as np
import pytest
from torch import nn

from bistable.plugins.cleaning.one_call import Classifier
from bistable.plugins.files import FilesPlugin
from bistable.plugins.files.memory import from_memory


def test_a_warning_points_at_the_users_line(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(40, 2))
    encoding = from_memory(inputs, [0, 1] * 20).encoding
    model = Classifier(nn.Linear(2, 2), np.array([0, 1]), encoding)
    new = np.array([[np.nan, 0.0]])
    with pytest.warns(UserWarning, match="missing or infinite") as caught:
        model.predict(new)
        model.predict_proba(new)
        FilesPlugin("files").encode(encoding, new, tmp_path, ())
    assert [warning.filename for warning in caught] == [__file__] * 3
