"""Correlated residuals, from the text of `correlation=` to what a fit reports of them."""
