"""The optimiser, its implicit derivative, and the running of compiled programs."""
