import hashlib
import io
import json
import pickle
import zipfile
from datetime import timedelta, timezone
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from datasets import load
from dateutil import tz
from old_files import answers, awkward_table

import jaxglm as jg
from jaxglm.model.covariances import STRUCTURES

SAVED = Path(__file__).with_name("saved")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.jaxglm"


def cars():
    data = load("mtcars")
    data.loc[3, "hp"] = np.nan
    return data.assign(twice=2 * data.wt, gears=data.gear.astype(str).radd("g"), manual=data.am == 1)


def aliased_weighted():
    data, contrasts = cars(), {"gears": [[1, 0], [-1, 1], [0, -1]], "cyl": "sum"}
    formula = "mpg ~ scale(wt) + twice + hp + gears + manual + factor(cyl)"
    return jg.lm(formula, data, weights=np.arange(32.0), contrasts=contrasts), data


def of(function, formula, name, *args, **options):
    return lambda: (function(formula, load(name), *args, **options), load(name))


def separated():
    with pytest.warns(jg.SeparationWarning):
        return jg.glm("am ~ I(wt < 2.3) + hp", cars(), "binomial"), cars()


def undetermined():
    data = load("sleepstudy").assign(twin=lambda d: d.Subject)
    with pytest.warns(UserWarning):
        return jg.lmer("Reaction ~ Days + (1 | Subject) + (1 | twin)", data), data


TREND = pd.DataFrame({"trend": [1, 0, -1], "bend": [1, -2, 1]}, [8, 6, 4])
MODELS = {
    "lm": aliased_weighted,
    "lmer": of(jg.lmer, "Reaction ~ Days + (Days | Subject)", "sleepstudy"),
    "glmer": of(jg.glmer, "cbind(incidence, size - incidence) ~ period + (1 | herd)", "cbpp", "binomial"),
    "ordinal": of(jg.glm, "rating ~ temp + contact", "wine", "ordinal"),
    "submodel": of(jg.glm, "mpg ~ wt", "mtcars", submodels={"sigma": "~ wt"}),
    "separated": separated,
    "undetermined": undetermined,
    "named contrasts": of(jg.lm, "mpg ~ factor(cyl)", "mtcars", contrasts={"cyl": TREND}),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_fit_is_the_same_fit(name, path):
    fit, data = MODELS[name]()
    for with_data in (False, True):
        fit.save(path, data=with_data)
        loaded = jg.load(path)
        assert type(loaded) is jg.Fit
        assert str(loaded.summary()) == str(fit.summary())
        assert repr(loaded.coef_table()) == repr(fit.coef_table())
        assert repr(loaded.diagnostics) == repr(fit.diagnostics)
        assert (loaded.aic, loaded.bic) == (fit.aic, fit.bic)
        pd.testing.assert_series_equal(loaded.predict(data), fit.predict(data), check_exact=True)
        assert loaded.predict(data, random="marginal").equals(fit.predict(data, random="marginal"))
        options = {"random": False, "interval": "confidence"}
        pd.testing.assert_frame_equal(loaded.predict(data, **options), fit.predict(data, **options))
    assert loaded.likelihood.criterion == pytest.approx(fit.likelihood.criterion, abs=1e-8)
    pd.testing.assert_series_equal(loaded.residuals(), fit.residuals(), atol=1e-6)
    assert loaded.dropped.equals(fit.dropped)
    assert str(pickle.loads(pickle.dumps(jg.load(path))).summary()) == str(fit.summary())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lm", {"cov": "HC1"}),
        ("lm", {"cluster": ["carb", "gear"]}),
        ("lm", {"cov": "CR2", "cluster": "carb"}),
        ("lmer", {"cov": "CR2", "cluster": "Subject"}),
        ("submodel", {"cluster": np.arange(32) // 4}),
    ],
)
def test_a_robust_fit_loads_as_one(name, options, path):
    plain, data = MODELS[name]()
    fit = plain.robust(**options)
    for with_data in (False, True):
        fit.save(path, data=with_data)
        loaded = jg.load(path)
        assert str(loaded.summary()) == str(fit.summary()) != str(plain.summary())
        for analysis in (
            lambda f: f.predict(data, random=False, interval="confidence"),
            lambda f: jg.hypothesis(f, f"{f.names[1]} = 1").table,
        ):
            pd.testing.assert_frame_equal(analysis(loaded), analysis(fit))
    pd.testing.assert_frame_equal(jg.anova(loaded), jg.anova(fit))
    pd.testing.assert_series_equal(
        loaded.robust("HC0", np.arange(len(data)) // 10).se, plain.robust("HC0", np.arange(len(data)) // 10).se
    )
    if fit.estimates.robust.request:
        pd.testing.assert_series_equal(loaded.update().se, fit.se)


def test_a_loaded_fit_keeps_its_contrasts_and_its_rule_for_series(path):
    data = load("mtcars")
    fit = jg.lm("mpg ~ factor(cyl)", {name: data[name].to_numpy() for name in data}, contrasts={"cyl": TREND})
    fit.save(path)
    backwards = data.wt[::-1]
    pd.testing.assert_series_equal(jg.load(path).update(weights=backwards).coef, fit.update(weights=backwards).coef)


@pytest.mark.parametrize("structure", ["us", "diag", "cs", "ar1", "fs1", "fs2"])
def test_a_covariance_factor_gives_back_its_parameters(structure):
    covariance = STRUCTURES[structure]
    with jax.enable_x64(True):
        for theta in np.random.default_rng(0).normal(size=(3, covariance.size(3))) * [[1], [2], [0]]:
            root = np.asarray(covariance.factor(theta, 3))
            again = np.asarray(covariance.factor(covariance.theta_of(jax.numpy.asarray(root), covariance.start(3)), 3))
            np.testing.assert_allclose(again @ again.T, root @ root.T, atol=1e-12)


@pytest.mark.quick
@pytest.mark.parametrize("suffix", ["", "_no_data"])
@pytest.mark.parametrize("version", ["v1", "v2"])
def test_files_of_every_version_open(version, suffix):
    # lmer(Reaction ~ Days + (Days | Subject), sleepstudy), and its predict() for Subject 308 on day 5
    lmer = jg.load(SAVED / f"{version}_lmer{suffix}.jaxglm")
    assert "REML criterion at convergence: 1743.6" in lmer.summary()
    assert lmer.predict({"Days": 5, "Subject": "308"}).item() == pytest.approx(351.995, abs=2e-3)
    band = lmer.predict({"Days": 0}, random=False, interval="confidence").iloc[0]
    quantile = {"v1": 1.959964, "v2": 2.109816}[version]  # the normal's, as it was then, and that of t on 17
    assert (band.upper - band.lower) / 2 == pytest.approx(quantile * 6.8246, rel=1e-4)
    assert lmer.ranef_sd()["Subject"].iloc[0].tolist() == pytest.approx([12.071, 2.3048], rel=1e-3)
    # MASS::glm.nb(breaks ~ wool + tension, warpbreaks)
    glm = jg.load(SAVED / f"{version}_glm{suffix}.jaxglm")
    assert glm.family_params["theta"] == pytest.approx(9.944385)
    assert glm.predict({"wool": "A", "tension": "L"}).item() == pytest.approx(np.exp(3.67335), rel=1e-5)
    lm, data = jg.load(SAVED / f"{version}_lm{suffix}.jaxglm"), load("mtcars")
    direct = jg.lm("mpg ~ wt + I(wt^2) + factor(cyl)", data, weights="gear")
    pd.testing.assert_frame_equal(lm.predict(data, interval="prediction"), direct.predict(data, interval="prediction"))
    if version == "v2":
        robust = jg.lm("mpg ~ wt", data).robust("CR2", "carb")
        pd.testing.assert_frame_equal(jg.load(SAVED / f"v2_robust{suffix}.jaxglm").coef_table(), robust.coef_table())
    if not suffix:
        np.testing.assert_allclose(lm.fitted, direct.fitted)
        assert lmer.fitted[5] == pytest.approx(351.995, abs=2e-3)


@pytest.mark.parametrize("name", ["labels", "three_levels", "text_ordinal", "gapped_ar1"])
@pytest.mark.filterwarnings("error")
def test_files_of_version_1_keep_their_answers_where_defaults_changed(name, path):
    expected, data = json.loads((SAVED / "v1_answers.json").read_text())[name], awkward_table()
    loaded = jg.load(SAVED / f"v1_{name}.jaxglm")
    for key, found in answers(loaded, data).items():
        np.testing.assert_allclose(found, expected[key], 1e-5, 1e-7, err_msg=key)
    for with_data in (False, True):
        loaded.save(path, data=with_data)
        np.testing.assert_allclose(jg.load(path).predict(data), expected["predict"], 1e-5, 1e-7)
    if name == "labels":
        assert loaded.update(data=data).rank < loaded.rank


def test_without_data_no_row_is_in_the_file(path):
    data = load("mtcars").set_axis([f"patient {i}" for i in range(32)]).assign(mpg=lambda d: d.mpg + np.pi)
    fit = jg.lm("mpg ~ wt", data, weights=data.qsec)
    fit.save(path, data=False)
    content = path.read_bytes()
    assert b"patient" not in content
    for value in [*data.mpg, *data.wt, *data.qsec, *fit.fitted]:
        assert np.float64(value).tobytes() not in content
    loaded = jg.load(path)
    needs_rows = [loaded.residuals, loaded.plot, loaded.predict, loaded.update, lambda: loaded.coef_table(cov="HC1")]
    for call in [*needs_rows, lambda: loaded.fitted, lambda: loaded.save(path)]:
        with pytest.raises(jg.InputError, match="without its data"):
            call()
    with pytest.raises(jg.InputError, match="weights"):
        loaded.update(data=data)
    loaded.save(path, data=False)
    assert path.read_bytes() == content


def test_only_the_columns_in_use_are_saved(path):
    fit = jg.lm("mpg ~ wt", load("mtcars"))
    fit.save(path, columns=["hp"])
    assert b"qsec" not in path.read_bytes()
    pd.testing.assert_series_equal(jg.load(path).update(". ~ . + hp").coef, fit.update(". ~ . + hp").coef)
    with pytest.raises(jg.InputError, match=r"no column 'qsec'.*save\(columns="):
        jg.load(path).update(". ~ . + qsec")


def test_a_stepped_fit_keeps_its_path(path):
    fit = jg.step(jg.lm("mpg ~ wt + drat + hp", load("mtcars")))
    fit.save(path, data=False)
    assert len(fit.path) == 2 and repr(jg.load(path).path) == repr(fit.path)


def test_an_undetermined_sigma_is_no_number_in_a_summary_or_a_bootstrap(path):
    random, row = np.random.default_rng(0), np.arange(180)
    with pytest.warns(jg.SingularFitWarning):
        fit = jg.lmer("y ~ diag(0 + factor(t) | g)", {"y": random.normal(size=180), "t": row % 3, "g": row // 3})
    fit.save(path, data=False)
    loaded = jg.load(path)
    assert np.isnan(loaded.sigma) and loaded.diagnostics == fit.diagnostics
    assert ["Residual", "NA", "NA"] in [line.split() for line in str(loaded.summary()).splitlines()]
    assert "Scaled residuals" not in loaded.summary()
    assert list(fit.bootstrap(10).confint().dropna().index) == ["Intercept"]


DAYS = pd.date_range("2020-03-20", periods=32)


@pytest.mark.parametrize(
    "values",
    [
        DAYS,
        DAYS.tz_localize("Europe/Paris"),
        DAYS.tz_localize(tz.gettz("Europe/Paris")),
        DAYS.tz_localize(tz.tzoffset(None, 7200)),
        DAYS.tz_localize(tz.tzutc()),
        DAYS.tz_localize(timezone(timedelta(hours=-3), "CET")),
        pd.array(DAYS.tz_localize("Asia/Tokyo"), "timestamp[us, tz=Asia/Tokyo][pyarrow]"),
        pd.array([day.tz_localize(timezone(timedelta(hours=i % 3))) for i, day in enumerate(DAYS)], object),
        [day.date() for day in DAYS],
        DAYS.to_period("D"),
        pd.array((DAYS - DAYS[0]).to_pytimedelta(), object),
        pd.array(2**60 + np.arange(32), "Int64"),
        np.arange(32, dtype="float32") / 10,
        pd.array(np.arange(32) / 10, "Float32"),
        [f"行{i}" for i in range(32)],
        pd.Categorical(np.arange(32), np.arange(32)[::-1], ordered=True),
        pd.array([True, False, None, True] * 8, "boolean"),
    ],
    ids=lambda values: str(getattr(values, "dtype", type(values[0]).__name__)),
)
def test_labels_of_any_dtype_survive(values, path):
    data = load("mtcars").assign(g=pd.Series(values).iloc[np.arange(32) % 4].array).set_axis(pd.Index(values))
    fit = jg.lm("mpg ~ wt + factor(g)", data)
    fit.save(path)
    loaded = jg.load(path)
    np.testing.assert_allclose(loaded.fitted, fit.fitted)
    np.testing.assert_array_equal(loaded.predict(data), fit.predict(data))
    assert len(loaded.fitted.index.unique()) == len(data.index.unique())
    assert loaded.update().names.equals(fit.names)


@pytest.mark.parametrize("index", [pd.RangeIndex(70, 6, -2), pd.MultiIndex.from_product([["b", "a"], range(16)])])
def test_the_index_survives(index, path):
    jg.lm("mpg ~ wt", load("mtcars").set_axis(index), offset=np.arange(32)).save(path)
    assert jg.load(path).fitted.index.equals(index)


def test_own_code_is_passed_again_and_checked(path):
    def own(power):
        return jg.Family(lambda y, mu, s: -(((y - mu) / s) ** power) / 2 - jnp.log(s), params={"s": "log"})

    family, functions = own(2), {"f": np.sqrt}
    fit = jg.glm("mpg ~ f(wt)", load("mtcars"), family, functions=functions)
    assert "predictions are mu" in fit.summary()
    fit.save(path)
    assert str(jg.load(path, family, functions=functions).summary()) == str(fit.summary())
    for arguments, message in [
        ({"functions": functions}, "family="),
        ({"family": family}, "functions="),
        ({"family": own(4), "functions": functions}, "not the one of this fit"),
        ({"family": family, "functions": {"f": np.log}}, "log-likelihood is"),
    ]:
        with pytest.raises(jg.InputError, match=message):
            jg.load(path, **arguments)


def test_an_own_covariance_structure_is_passed_again(path):
    def same(scale):
        return {"same": jg.Covariance(lambda theta, k: scale * theta[0] * jnp.eye(k), lambda k: [0.5])}

    fit = jg.lmer("Reaction ~ Days + same(Days | Subject)", load("sleepstudy"), functions=same(1.0))
    fit.save(path)
    np.testing.assert_allclose(jg.load(path, functions=fit.specification.functions).fitted, fit.fitted)
    with pytest.raises(jg.InputError, match="log-likelihood is"):
        jg.load(path, functions=same(2.0))


def test_the_path_must_name_a_file(tmp_path):
    for path, message in ((tmp_path, "a folder or a device"), (tmp_path / "absent" / "fit", "no folder")):
        with pytest.raises(jg.InputError, match=message):
            jg.load(SAVED / "v1_lm_no_data.jaxglm").save(path, data=False)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        jg.load(SAVED / "v1_lm_no_data.jaxglm").save(path, data=False)
    assert path.read_text() == "old" and list(path.parent.iterdir()) == [path]


def rewrite(path, change, sign=True, compression=zipfile.ZIP_STORED):
    """A copy of a fixture, after `change(document, members)`."""
    with zipfile.ZipFile(SAVED / "v1_lm.jaxglm") as source:
        members = {name: source.read(name) for name in source.namelist()}
    change(document := json.loads(members["fit.json"]), members)
    members["fit.json"] = json.dumps(document).encode()
    if sign:
        members["sha256.txt"] = hashlib.sha256(b"".join(list(members.values())[:-1])).hexdigest()
    with zipfile.ZipFile(path, "w", compression) as target:
        for name, content in members.items():
            target.writestr(name, content)


def with_beta(descr, shape):
    def change(document, members):
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
        members[document["statistics"]["beta"]] = header.getvalue() + bytes(40)

    return change


@pytest.mark.parametrize(
    "change, options, message",
    [
        (lambda d, m: d.update(version=99), {}, "Upgrade jaxglm"),
        (lambda d, m: d.update(format="other"), {}, "not a saved jaxglm fit"),
        (lambda d, m: d["statistics"].update(nobs=5), {"sign": False}, "changed after saving"),
        (lambda d, m: None, {"compression": zipfile.ZIP_DEFLATED}, "compressed"),
        (lambda d, m: d.pop("statistics"), {}, "no entry 'statistics'"),
        (lambda d, m: d["family"].update(levels=10**12), {}, "too many levels"),
        (lambda d, m: d["data"].update(n_rows=10**12), {}, "wrong type or shape"),
        (with_beta("<f8", (10**12,)), {}, "wrong type or shape"),
        (with_beta("|O", (5,)), {}, "wrong type or shape"),
    ],
)
def test_a_changed_file_is_refused(change, options, message, path):
    rewrite(path, change, **options)
    with pytest.raises(jg.InputError, match=message):
        jg.load(path)


def test_a_cut_or_corrupted_file_is_refused_or_unharmed(path):
    content, expected = (SAVED / "v1_lm.jaxglm").read_bytes(), str(jg.load(SAVED / "v1_lm.jaxglm").summary())
    for foreign in (b"", b"mpg,wt\n21,2.6\n", pickle.dumps([1]), content[:100], content[:-1]):
        path.write_bytes(foreign)
        with pytest.raises(jg.InputError, match="truncated|not a saved"):
            jg.load(path)
    for position in range(0, len(content), 61):
        path.write_bytes(content[:position] + bytes([content[position] ^ 0xFF]) + content[position + 1 :])
        try:
            text = str(jg.load(path).summary())
        except jg.InputError:
            continue
        assert text == expected


def test_every_diagnostic_is_read_back(path):
    def raise_flags(document, members):
        diagnostics = document["statistics"]["diagnostics"]
        diagnostics |= {name: True for name, value in diagnostics.items() if value is False}

    rewrite(path, raise_flags)
    assert all(value is not False for value in vars(jg.load(path).diagnostics).values())
