import numpy as np
import pandas as pd
import pytest
from datasets import load
from numpy.testing import assert_allclose

import jaxglm as jg


@pytest.mark.parametrize(
    ("fit", "expected", "rtol"),
    [
        # hatvalues, cooks.distance and rstandard of the first two rows
        (
            lambda: jg.lm("mpg ~ poly(hp, 2) + factor(cyl) * wt", load("mtcars"), weights="gear"),
            [[0.47922789, 0.2335935], [0.068090673, 0.00060761324], [-0.76938129, -0.12628676]],
            1e-6,
        ),
        (
            lambda: jg.glm("mpg ~ wt + hp", load("mtcars"), "gamma", weights="gear"),
            [[0.03793394, 0.040625598], [0.0067312131, 0.00040917203], [-0.7328462, -0.1712]],
            1e-6,
        ),
        (
            lambda: jg.lmer("Reaction ~ Days + (Days | Subject)", load("sleepstudy")),
            [[0.22930404, 0.16972999], [0.0049631325, 0.040206202], [-0.18265376, -0.62717956]],
            2e-4,
        ),
    ],
    ids=["weighted lm", "weighted gamma", "lmer"],
)
def test_influence_is_r(fit, expected, rtol):
    assert_allclose(fit().influence()[:2].T, expected, rtol=rtol)


def test_glmer_leverage_is_that_of_the_working_model():
    # lme4's hatvalues exceed 1 on this fit, so the reference is the dense hat matrix.
    data = load("cbpp")
    fit = jg.glmer("cbind(incidence, size - incidence) ~ period + (1 | herd)", data, "binomial")
    weights = (data["size"] * fit.fitted * (1 - fit.fitted)).to_numpy()
    matrix = np.hstack([pd.get_dummies(data.period), pd.get_dummies(data.herd)]) * np.sqrt(weights)[:, None]
    prior = np.diag([0] * 4 + [1 / fit.varcorr["herd"].iloc[0, 0]] * 15)
    assert_allclose(fit.influence().hat, np.diag(matrix @ np.linalg.solve(matrix.T @ matrix + prior, matrix.T)), 1e-6)


def test_dropped_rows_and_full_leverage():
    data = load("mtcars").assign(wt=lambda d: d.wt.mask(d.index == 3))
    table = jg.lm("mpg ~ wt + factor(carb) + I(2 * wt)", data).influence()
    alone = table[data.carb == 8].iloc[0]
    assert table.loc[3].isna().all() and table.hat.sum() == pytest.approx(7)
    assert alone.hat == pytest.approx(1) and alone[1:].isna().all()


def test_leverages_of_another_family_add_up_to_its_rank():
    data = load("wine")
    fit = jg.glm("rating ~ temp + contact", data, "ordinal")
    table = fit.influence()
    assert table.hat.sum() == pytest.approx(2) and table.notna().all(axis=None)
