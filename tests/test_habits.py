"""Names from R and statsmodels get errors that give our spelling, and every spelling that is given exists."""

import ast
import copy
import inspect
import pickle
import re
from contextlib import suppress

import pytest
from datasets import load

import jaxglm as jg
from jaxglm import habits

CARS = load("mtcars")


@pytest.fixture(scope="module")
def fit():
    return jg.lm("mpg ~ wt + f", CARS.assign(f=CARS.cyl.astype("category")))


@pytest.mark.parametrize(
    "name, ours",
    [
        ("params", "fit.coef."),
        ("pvalues", 'fit.coef_table()["p_value"]'),
        ("conf_int", "fit.confint()"),
        ("fixef", "fit.coef."),
        ("logLik", "fit.loglik."),
        ("VarCorr", "fit.varcorr."),
        ("model.matrix", "fit.model_matrix()"),
        ("anova", "jg.anova(fit"),
        ("fit", "already fitted"),
    ],
)
def test_an_attribute_is_explained_and_is_no_alias(fit, name, ours):
    assert not hasattr(fit, name)
    with pytest.raises(AttributeError, match=re.escape(ours)):
        getattr(fit, name)


@pytest.mark.parametrize(
    "name, ours", [("OLS", "jg.lm("), ("Anova", "jg.anova."), ("summary", "fit.summary()"), ("corAR1", "ar1(")]
)
def test_a_function_of_the_package(name, ours):
    with pytest.raises(AttributeError, match=re.escape(ours)):
        getattr(jg, name)


@pytest.mark.parametrize(
    "call, ours",
    [
        (lambda fit: jg.anova(fit, typ=2), "type=2"),
        (lambda fit: fit.confint(alpha=0.1), "level=0.95"),
        (lambda fit: fit.predict(**{"re.form": None}), "random=False"),
        (lambda fit: fit.predict(new_data=CARS), "newdata="),
        (lambda fit: fit.plot_coef(alpha=0.1), "level="),
        (lambda fit: fit.update(maxit=5), "max_iter="),
        (lambda fit: jg.glm("carb ~ wt", CARS, "poisson", ziformula="~ 1"), 'submodels={"zi"'),
        (lambda fit: jg.lm("mpg ~ wt", CARS, correlation="corAR1()"), "ar1(0 + factor(time) | g)"),
        (lambda fit: jg.lmer("mpg ~ wt + (1 | cyl)", CARS, REML=False), "reml="),
        (lambda fit: jg.lm("mpg ~ wt + Error(cyl/gear)", CARS), "(1 | block/plot)"),
        (lambda fit: jg.lmer("mpg ~ wt + corAR1(gear | cyl)", CARS), "ar1(0 + factor(time) | g)"),
    ],
)
def test_a_keyword_or_a_part_of_a_formula(fit, call, ours):
    with pytest.raises(jg.InputError, match=re.escape(ours)):
        call(fit)


def test_other_errors_are_left_alone(fit):
    with pytest.raises(TypeError, match="'typ'"):
        fit.confint(typ=2)  # confint has no type= to offer
    with pytest.raises(AttributeError, match="'nonsense'$"):
        _ = fit.nonsense

    class Broken(jg.Fit):
        coef = property(lambda self: self.formula.absent)

    with pytest.raises(AttributeError, match="absent"):
        _ = Broken.of(fit.likelihood).coef


def test_copies_and_pickles_work(fit):
    for other in (copy.copy(fit), copy.deepcopy(fit), pickle.loads(pickle.dumps(fit))):
        assert other.coef.equals(fit.coef)
    assert pickle.loads(pickle.dumps((jg.anova, jg.Fit.predict))) == (jg.anova, jg.Fit.predict)
    assert pickle.loads(pickle.dumps(fit.predict))().equals(fit.predict())


def test_every_spelling_exists(fit):
    calls = re.findall(r"\b(?:jg|fit)\.[\w.]+\((?:\"[^\"]*\"|[^\")])*\)", " ".join(habits.MODEL_PARTS.values()))
    assert len(calls) > 5
    for code in [*habits.NAMES.values(), *calls]:
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Attribute):
                with suppress(jg.InputError):  # it exists, and is for another kind of fit
                    eval(ast.unparse(node), {"jg": jg, "fit": fit})
            if isinstance(node, ast.Call):
                function = eval(ast.unparse(node.func), {"jg": jg, "fit": fit})
                inspect.signature(function).bind(*node.args, **{keyword.arg: 0 for keyword in node.keywords})
    for name in " ".join(habits.NAMES).split():
        assert not hasattr(fit, name), f"{name} is an attribute, so its advice is never given"
