"""Predictions, marginal means and marginal effects."""
