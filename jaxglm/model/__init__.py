"""The likelihood: predictors, random-effect structure, covariances and sampling, as pure JAX."""
