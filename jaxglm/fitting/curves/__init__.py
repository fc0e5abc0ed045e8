"""Nonlinear means: from the text of a curve to a family, its start values and its Gauss-Newton statistics."""
