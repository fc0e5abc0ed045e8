"""Models within one another: whether they are, how they compare, and quick refits of the smaller."""
