"""Responses drawn from a fit, and one model refitted to many responses or resamples at once."""
