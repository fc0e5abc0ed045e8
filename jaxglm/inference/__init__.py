"""Tests, degrees of freedom, intervals, predictions, selection and marginal means."""
