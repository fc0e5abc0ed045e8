"""mgcv's `s`, `te` and `ti`: from a call in a formula to columns whose penalties are diagonal."""

from jaxglm.design.smooths.columns import Smooth, Smooths
from jaxglm.design.smooths.knots import check_knots
from jaxglm.design.smooths.learning import SmoothCalls, read_smooths
from jaxglm.design.smooths.storage import smooths_from_json, smooths_to_json

__all__ = [
    "Smooth",
    "SmoothCalls",
    "Smooths",
    "check_knots",
    "read_smooths",
    "smooths_from_json",
    "smooths_to_json",
]
