"""Influence, collinearity, overdispersion and explained variance."""
