import pandas as pd
import pytest

import jaxglm as jg

DATA = pd.DataFrame({"y": [1, 2, None, 4, 3], "x": [1, 2, 3, 4, 6], "f": list("ababb")}, list("pqrst"))


def test_the_model_matrix_has_the_rows_that_were_used():
    fit = jg.lm("y ~ x + f", DATA)
    matrix = fit.model_matrix()
    assert matrix.to_dict("list") == {"Intercept": [1] * 4, "x": [1, 2, 4, 6], "f[T.b]": [0, 1, 1, 1]}
    pd.testing.assert_series_equal(matrix @ fit.coef, fit.fitted.dropna(), check_names=False)


def test_lm_refuses_a_family():
    with pytest.raises(jg.InputError, match="no option family"):
        jg.lm("y ~ x", DATA, family="poisson")
