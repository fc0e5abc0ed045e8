"""From a formula and a table to a solved problem, and the record of that fit."""
