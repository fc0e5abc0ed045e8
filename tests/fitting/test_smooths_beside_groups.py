"""A fully penalised smooth is tested against the variation of the other random terms, and not the residual's alone."""

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg

ROW = np.arange(240)
ROOM, X = ROW // 6, ROW * 0.6180339887 % 1
# The rooms differ, but nothing that describes a room has any effect.
DATA = {
    "y": np.sin(5 * X) + 1.4 * np.sin(ROOM**2.0 + 1) + 1.4 * np.sin(ROW**2.0),
    "x": X,
    "room": pd.Categorical(ROOM),
    "school": pd.Categorical(ROOM // 4),
    "side": pd.Categorical(ROOM % 5),
    "v": ROOM * 0.7548776662 % 1,
    "u": ROOM % 13,
}


# summary(gam(y ~ s(x) + TERM + s(room, bs="re"), method="REML"))$s.table[2, ]
@pytest.mark.parametrize(
    ("term", "edf", "p_value"),
    [
        ("s(school, bs='re')", 2.86879, 0.1644853),
        ("s(side, bs='re')", 0, 0.9833249),
        ("s(v, bs='cc')", 0, 0.6315656),
        ("s(u, bs='cc')", 1.325345, 0.09876796),
    ],
)
def test_a_term_that_describes_the_groups_has_mgcvs_p_value(term, edf, p_value):
    row = jg.gam(f"y ~ s(x) + {term} + s(room, bs='re')", DATA).smooth_table().iloc[1]
    assert row.edf == pytest.approx(edf, abs=0.002)
    assert row.p_value == pytest.approx(p_value, abs=0.005)


def test_a_random_term_that_repeats_a_fixed_one_is_not_significant():
    row = jg.gam("y ~ s(x) + side + s(side, bs='re')", DATA).smooth_table().iloc[1]
    assert abs(row.edf) < 1e-6 and not row.p_value < 0.99
