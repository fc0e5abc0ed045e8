"""Reading equations that are linear in named coefficients, such as `a = 2*b`. The text is never run."""

import re
from collections.abc import Sequence

import numpy as np

from jaxglm.design.limits import MAX_LENGTH, MAX_NESTING
from jaxglm.design.table import suggest
from jaxglm.errors import InputError

_SYMBOL = re.compile(r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)|==|[-+*/()=,;]")
_NAME_GOES_ON = re.compile(r"[\w.:\[]")


def read_equations(text: str, names: Sequence[str]) -> list[tuple[str, np.ndarray]]:
    """Each equation's text, and its left side minus its right: a weight for each name and then the constant."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A hypothesis is text such as 'a = 2*b', of at most {MAX_LENGTH:,} characters.")
    return _Reader(text, names).equations()


def read_names(given: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """For each `given` name, the weights that pick out its coefficient, laid out as in `read_equations`."""
    spellings, forms = _spellings(names), np.zeros((len(given), len(names) + 1))
    for row, word in enumerate(given):
        if word not in spellings:
            raise InputError(f"{_not_a_coefficient(word, names)}.")
        forms[row, spellings[word]] = 1
    return forms


def _not_a_coefficient(word: str, names: Sequence[str]) -> str:
    listed = ", ".join(names[:12]) + ", ..." * (len(names) > 12)
    return f"{word!r} is not a coefficient.{suggest(word, names)} They are {listed}"


def _spellings(names: Sequence[str]) -> dict[str, int]:
    """The names as they are, and where that is unambiguous as R prints them, without spaces, or in backticks."""
    others: dict[str, set[int]] = {}
    for position, name in enumerate(names):
        in_r = re.sub(r"(^|:)Intercept$", r"\1(Intercept)", re.sub(r"\[(?:T\.)?([^]]*)\]", r"\1", name))
        for spelling in (in_r, name.replace(" ", ""), name.replace("`", ""), f"`{name}`"):
            others.setdefault(spelling, set()).add(position)
    found = {spelling: min(positions) for spelling, positions in others.items() if len(positions) == 1}
    return {s: j for s, j in found.items() if s and not _SYMBOL.fullmatch(s)} | {n: j for j, n in enumerate(names)}


class _Reader:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        self.text, self.names, self.spellings = text, names, _spellings(names)
        self.longest_first = sorted(self.spellings, key=len, reverse=True)
        self.end = self.depth = 0
        self.advance()

    def error(self, problem: str) -> InputError:
        return InputError(f"{problem} (at position {self.start + 1} of the hypothesis {self.text[:200]!r}).")

    def advance(self) -> None:
        """Read a token. A name may hold any character, so the longest known one is tried first."""
        text = self.text
        self.start = start = len(text) - len(text[self.end :].lstrip())
        matches = (s for s in self.longest_first if text.startswith(s, start))
        if name := next((s for s in matches if not _NAME_GOES_ON.match(text, start + len(s))), None):
            self.kind, self.end = "name", start + len(name)
        elif symbol := _SYMBOL.match(text, start):
            self.kind, self.end = symbol.lastgroup or symbol.group()[0], symbol.end()
        elif start == len(text):
            self.kind, self.end = "end", start
        else:
            raise self.error(_not_a_coefficient(re.split(r"[\s+\-*/=,;]", text[start:])[0], self.names))

    def take(self, *kinds: str) -> str | None:
        if (kind := self.kind) not in kinds:
            return None
        self.advance()
        return kind

    def equations(self) -> list[tuple[str, np.ndarray]]:
        found: list[tuple[str, np.ndarray]] = []
        while not found or self.take(",", ";"):
            sides = [self.side()]
            while self.take("="):
                sides.append(self.side())
            if len(sides) == 1:
                sides.append(("0", np.zeros(len(self.names) + 1)))
            found += [(f"{a} = {b}", left - right) for (a, left), (b, right) in zip(sides, sides[1:])]
        if self.kind != "end":
            raise self.error("Expected an operator such as '*' or '='")
        return found

    def side(self) -> tuple[str, np.ndarray]:
        start, form = self.start, self.sum()
        if not np.isfinite(form).all():
            raise self.error("A number here is not finite")
        return self.text[start : self.start].strip(), form

    def sum(self) -> np.ndarray:
        total = self.product()
        while sign := self.take("+", "-"):
            total = total + self.product() * (1 if sign == "+" else -1)
        return total

    def product(self) -> np.ndarray:
        left = self.operand()
        while operator := self.take("*", "/"):
            right = self.operand()
            if right[:-1].any() and (operator == "/" or left[:-1].any()):
                raise self.error("The hypothesis is not linear in the coefficients; use fit.delta for any function")
            with np.errstate(all="ignore"):
                if operator == "/":
                    left = left / right[-1]
                else:  # one of the two is a constant
                    left = right * left[-1] if right[:-1].any() else left * right[-1]
        return left

    def operand(self) -> np.ndarray:
        sign, form = 1.0, np.zeros(len(self.names) + 1)
        while unary := self.take("+", "-"):
            sign *= 1 if unary == "+" else -1
        token = self.text[self.start : self.end]
        if self.take("name"):
            form[self.spellings[token]] = sign
        elif self.take("number"):
            form[-1] = sign * float(token)
        elif self.depth < MAX_NESTING and self.take("("):
            self.depth += 1
            form = sign * self.sum()
            self.depth -= 1
            if not self.take(")"):
                raise self.error("Expected ')'")
        else:
            raise self.error("Expected a coefficient or a number")
        return form
