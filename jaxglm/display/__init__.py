"""How results print and draw. Nothing here knows of a fit."""
