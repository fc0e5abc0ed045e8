"""Intervals for parameters, by profile likelihood and the delta method, for a fit or for any likelihood."""
