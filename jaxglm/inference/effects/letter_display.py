"""Compact letter displays: two means share a letter exactly when they are not found to differ."""

import string

import numpy as np

from jaxglm.errors import InputError

# Each is one character, so that sharing a character means sharing a letter. After Z come the accented Latin letters.
_LETTERS = string.ascii_letters + "".join(filter(str.isalpha, map(chr, range(0xC0, 0x180))))


def letters_by_tests(estimates: np.ndarray, p_values: np.ndarray, alpha: float) -> np.ndarray:
    """Each mean's letters, from the p-values of all pairs in the order of `np.triu_indices`.

    The least mean has "a". A mean that has no estimate, or that cannot be compared with the others, has no letter.
    """
    n_means = len(estimates)
    by_pair, upper = np.zeros((n_means, n_means)), np.triu_indices(n_means, 1)
    by_pair[upper] = by_pair[upper[::-1]] = p_values
    order = np.argsort(estimates, kind="stable")[: np.isfinite(estimates).sum()]
    # Leave out the means with the most untested pairs, until the rest can all be compared.
    while (untested := np.isnan(by_pair[np.ix_(order, order)]).sum(1)).any():
        order = order[untested < untested.max()]
    letters = np.full(n_means, "", object)
    letters[order] = letters_for(by_pair[np.ix_(order, order)] >= alpha)
    return letters


def letters_for(alike: np.ndarray) -> list[str]:
    """Each mean's letters, from the symmetric matrix that says which pairs do not differ. "a" goes to the first."""
    groups = _groups(alike | np.eye(len(alike), dtype=bool))
    if len(groups) > len(_LETTERS):
        raise InputError(f"These means need more than {len(_LETTERS)} letters. Choose levels with at=, or use pairs().")
    groups.sort(key=lambda members: members.tolist())
    found = [""] * len(alike)
    for letter, members in zip(_LETTERS, groups):
        for member in members:
            found[member] += letter
    return found


def _groups(alike: np.ndarray) -> list[np.ndarray]:
    """Sets of means that are all alike, such that every alike pair lies in one of them and none can be spared."""
    covers = np.zeros(alike.shape, np.int32)
    groups: list[np.ndarray] = []
    for i in range(len(alike)):
        while len(open_pairs := np.flatnonzero(alike[i] & (covers[i] == 0))) and len(groups) <= 4 * len(_LETTERS):
            # The set grows from the furthest open pair until no other mean is alike to all of its members.
            candidates = alike[i] & alike[open_pairs[-1]]
            for j in np.flatnonzero(candidates):
                if candidates[j]:
                    candidates &= alike[j]
            groups.append(np.flatnonzero(candidates))
            covers[np.ix_(groups[-1], groups[-1])] += 1
    if (alike & (covers == 0)).any():
        return groups  # there are far too many, and the caller refuses them
    needed = []
    for members in groups:
        if covers[block := np.ix_(members, members)].min() > 1:
            covers[block] -= 1
        else:
            needed.append(members)
    return needed
