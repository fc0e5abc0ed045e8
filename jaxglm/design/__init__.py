"""Formula and table in; numeric columns, factor codes and the recipe to redo them on new data out."""

from jaxglm.design.builder import build
from jaxglm.design.censoring import censoring_form
from jaxglm.design.factor import Factor, Levels
from jaxglm.design.formula import Formula, parse
from jaxglm.design.matrix import Coded, Matrix
from jaxglm.design.parser import parse_expression
from jaxglm.design.random_terms import RandomTerm, bars_of
from jaxglm.design.recipe import Design, Recipe
from jaxglm.design.response import Response
from jaxglm.design.sources import as_table
from jaxglm.design.storage import recipe_from_json, recipe_to_json
from jaxglm.design.syntax import quote_name
from jaxglm.design.table import Table
from jaxglm.design.terms import Bar, Term

__all__ = [
    "Bar",
    "Coded",
    "Design",
    "Factor",
    "Formula",
    "Levels",
    "Matrix",
    "RandomTerm",
    "Recipe",
    "Response",
    "Table",
    "Term",
    "as_table",
    "bars_of",
    "build",
    "censoring_form",
    "parse",
    "parse_expression",
    "quote_name",
    "recipe_from_json",
    "recipe_to_json",
]
