"""Pedigrees, and the checks on a relmat and a field. None of these compiles a program."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxglm as jg
from jaxglm.fitting.relmat import read_relmats

FAMILY = pd.DataFrame({"id": [3, 4, 5, 6], "sire": [1, 1, 4, 5], "dam": [2, None, 3, 2]})
DATA = pd.DataFrame({"y": [1.0, 3, 2, 5, 4, 4], "g": list("abcabc"), "t": [0.0, 1, 2, 3, 4, 5]})
K = pd.DataFrame([[1, 0.5, 0.25], [0.5, 1, 0], [0.25, 0, 2]], list("abc"), list("abc"))


def test_a_pedigree_counts_inbreeding_and_founders_without_rows():
    A = jg.pedigree(FAMILY[::-1])
    assert sorted(A.index) == sorted(A.columns) == [1, 2, 3, 4, 5, 6]
    np.testing.assert_array_equal(A.loc[6, [1, 2, 3, 4, 5, 6]], [0.25, 0.625, 0.5625, 0.3125, 0.6875, 1.125])


def test_a_shuffled_pedigree_has_twice_the_recursive_kinships():
    random, n = np.random.default_rng(0), 700  # with generations of more than one batch
    parents = [random.integers(-20, max(i // 300 * 300, 1), 2) if i >= 300 else (-1, -1) for i in range(n)]

    @cache
    def kinship(i, j):
        if min(i, j) < 0:
            return 0.0
        sire, dam = parents[max(i, j)]
        return (1 + kinship(sire, dam)) / 2 if i == j else (kinship(sire, min(i, j)) + kinship(dam, min(i, j))) / 2

    table = pd.DataFrame([(i, *pair) for i, pair in enumerate(parents)], columns=["id", "sire", "dam"])
    table = table.map(lambda i: f"a{i}" if i >= 0 else None)
    A = jg.pedigree(pd.concat([table, table[:9]]).sample(frac=1, random_state=0))
    some = [*range(0, n, 23), *range(n - 20, n)]
    labels = [f"a{i}" for i in some]
    np.testing.assert_array_equal(A.loc[labels, labels], [[2 * kinship(i, j) for j in some] for i in some])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sire": [1, 5, 4, 5]}, "'[45]' is its own ancestor"),
        ({"sire": [3, 1, 4, 5]}, "'3' is its own ancestor"),
        ({"id": [3, 3, 5, 6]}, "'3' has rows with different parents"),
        ({"id": [3, None, 5, 6]}, "every row of id"),
        ({"sire": [0, 0, 4, 5], "dam": [0, 3, 3, 3]}, "'0' is both parents"),
        ({"sire": ["UNK", "1", "4", "5"], "dam": ["UNK", "3", "3", "3"]}, "'UNK' is both parents"),
    ],
)
def test_a_faulty_pedigree_is_refused(changes, message):
    with pytest.raises(jg.InputError, match=message):
        jg.pedigree(FAMILY.assign(**changes))


def test_a_parent_that_lost_its_leading_zeros_is_not_quietly_a_founder():
    with pytest.warns(UserWarning, match="parent '3' .* not as the animal '003'"):
        jg.pedigree(FAMILY.assign(id=["003", "004", "005", "006"], sire=None))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_matrix_is_copied_and_its_columns_are_matched_by_label(order):
    given = np.array(K[["c", "a", "b"]], order=order)
    read = read_relmats({"g": pd.DataFrame(given, [" a", "b", "c"], ["c", "a", "b"], copy=False)})["g"]
    given[:] = 0
    assert read.levels == ["a", "b", "c"]
    np.testing.assert_array_equal(read.values, K)


def test_a_singular_matrix_may_be_rounded():
    markers = np.random.default_rng(0).normal(size=(200, 20))
    relmat = read_relmats({"g": pd.DataFrame(markers @ markers.T / 20).round(5)})["g"]
    assert 0 < -np.linalg.eigvalsh(relmat.values)[0] < relmat.ridge < 1e-3


@pytest.mark.parametrize(
    ("relmat", "message"),
    [
        (K, "must be a dict"),
        ({"h": K}, "h"),
        ({"g": K.to_numpy()}, "must be a pandas DataFrame"),
        ({"g": K.reset_index()}, "must be square"),
        ({"g": K.rename(columns={"b": "B"})}, "no column for its rows 'b'"),
        ({"g": K.rename(index={"b": "a"})}, "'a' twice"),
        ({"g": K.assign(a="one")}, "only numbers"),
        ({"g": K * np.tri(3)}, "symmetric, but for 'a' and 'b'"),
        ({"g": K.mask(K == 2)}, "finite"),
        ({"g": K.loc[["a", "c"], ["a", "c"]]}, "lacks: 'b'"),
        ({"g": 2 - K}, r"relmat\['g'\] is no covariance"),
        ({"g": 0 * K}, "it is 0"),
    ],
)
def test_a_faulty_matrix_is_refused(relmat, message):
    with pytest.raises(jg.InputError, match=message):
        jg.lmer("y ~ 1 + (1 | g)", DATA, relmat=relmat)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ matern(1 | t, nu=1)", {}, "0.5, 1.5 or 2.5"),
        ("y ~ matern(1 | t) + matern(0 + t | t, nu=1.5)", {}, "same nu"),
        ("y ~ matern(1 | t)", {"nagq": 5}, "nagq=1"),
        ("y ~ (1 | g)", {"nagq": 5, "relmat": {"g": K}}, "nagq=1"),
    ],
)
def test_what_does_not_apply_to_related_levels_is_refused(formula, options, message):
    with pytest.raises(jg.InputError, match=message):
        jg.glmer(formula, DATA, "poisson", **options)


def test_too_many_places_are_refused_with_a_way_out():
    many = pd.DataFrame(np.random.default_rng(0).normal(size=(7_001, 3)), columns=["y", "u", "v"])
    with pytest.raises(jg.InputError, match=r"limit is 7,000.*s\(u, v\)"):
        jg.lmer("y ~ matern(1 | u + v)", many)


def test_a_meta_analysis_with_a_free_sigma_is_told_to_hold_it():
    with pytest.raises(jg.InputError, match="add fixed={'sigma': 1}"):
        jg.lmer("y ~ 1 + (1 | t)", DATA, weights=1 / DATA.y)


def test_a_saturated_term_over_visits_points_to_mmrm():
    with pytest.raises(jg.InputError, match=r"jg\.mmrm, with us\(visit \| g\)"):
        jg.lmer("y ~ 1 + us(0 + visit | g)", DATA.assign(visit=list("pppqqq")))
