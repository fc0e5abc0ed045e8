"""Shows mkdocstrings, which reads the source without running it, the functions that `Fit` binds as methods."""

import ast
from typing import Any

import griffe


class FitMethods(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        fit = pkg["fit.Fit"]
        for name, member in list(fit.members.items()):
            value = getattr(member, "value", None)
            if isinstance(value, griffe.ExprCall):  # _Plot("module")
                fit.set_member(
                    name, griffe.Alias(name, pkg[f"report.plots.{ast.literal_eval(value.arguments[0])}.{name}"])
                )
            elif isinstance(value, griffe.ExprAttribute):
                fit.set_member(name, griffe.Alias(name, f"{fit.parent.resolve(value.first.name)}.{name}"))
