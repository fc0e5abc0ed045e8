"""Wald tests of the coefficients, with small-sample and robust covariances."""
