"""Batched simulation and refitting: bootstraps, power, residual checks and the posterior."""
