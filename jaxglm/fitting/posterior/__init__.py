"""The posterior density of a fit's parameters, and chains that sample it."""
