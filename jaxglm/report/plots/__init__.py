"""The figures of a fit. They import matplotlib, so `Fit` loads each module only when its plot is asked for."""
