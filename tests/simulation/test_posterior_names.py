"""ArviZ drops variables named draw or chain, and refuses a slash."""

import pickle

import numpy as np
import pandas as pd
import pytest

from jaxglm.simulation.posterior_draws import Posterior


def test_every_parameter_has_a_name_that_arviz_keeps():
    pytest.importorskip("blackjax")
    names = ["draw", "chain", "draw_", "I(x/2)", "f[T.a/b]", "f[T.a_b]"]
    values = np.random.default_rng(0).normal(size=(6, 2, 20))
    posterior = Posterior(names, values, np.ones(6, bool), np.zeros((2, 20), bool), pd.Series("flat", names), 0.95)
    for draws in (posterior.draws, pickle.loads(pickle.dumps(posterior.draws))):
        assert list(draws) == ["draw__", "chain_", "draw_", "I(x_2)", "f[T.a_b]_", "f[T.a_b]"]
        np.testing.assert_array_equal([draws[name] for name in names], values)
    assert list(posterior.table.index) == names
