"""The public JAX interface: `Model`, `estimate` and `mle`. It meets the solver directly, with no `Fit` between."""
