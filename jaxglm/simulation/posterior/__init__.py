"""Posterior samples by NUTS on the marginal likelihood."""
