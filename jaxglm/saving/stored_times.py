"""Timestamps in a saved file. Labels depend on the local time, so each row keeps its offset from UTC."""

import re
from datetime import timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from jaxglm.saving.archive import Archive


def write_times(series: pd.Series) -> dict[str, Any]:
    """The zone's name is only a hint: not every zone has one, and its rules may differ where the file is read."""
    if isinstance(series.dtype, pd.ArrowDtype):
        series = series.array.__arrow_array__().to_pandas()
    utc = pd.DatetimeIndex(pd.to_datetime(series, utc=True)).tz_localize(None)
    zone, offsets = getattr(series.dtype, "tz", None), None
    if zone is not None:
        offsets = _offsets(pd.DatetimeIndex(series))
    elif series.dtype == object and (zone := getattr(next(iter(series.dropna()), None), "tzinfo", None)):
        offsets = np.array([(time.utcoffset() or timedelta()).total_seconds() for time in series.dropna()], np.int32)
    return {"type": "time", "values": utc.to_numpy(), "zone": zone and str(zone), "offsets": offsets}


def read_times(archive: Archive, stored: dict[str, Any], values: np.ndarray) -> Any:
    times = pd.DatetimeIndex(values)
    if stored["zone"] is None:
        return times.array
    times = times.tz_localize("UTC").tz_convert(_zone(stored["zone"]))
    if stored.get("offsets") is None:  # format 1 kept only the name
        return times.array
    present = np.flatnonzero(times.notna())
    offsets = archive.array(stored["offsets"], len(present), kinds="i")
    if np.array_equal(_offsets(times), offsets):
        return times.array
    zones = {offset: timezone(timedelta(seconds=offset)) for offset in np.unique(offsets).tolist()}
    if len(zones) == 1:
        return times.tz_convert(*zones.values()).array
    mixed = np.full(len(times), pd.NaT, dtype=object)
    mixed[present] = [time.tz_convert(zones[offset]) for time, offset in zip(times[present], offsets.tolist())]
    return pd.Index(mixed, dtype=object)


def _offsets(times: pd.DatetimeIndex) -> np.ndarray:
    """In seconds, for each time that is not missing."""
    times = times.dropna()
    return (times.tz_localize(None) - times.tz_convert(None)).total_seconds().to_numpy(np.int32)


def _zone(text: str) -> Any:
    """The zone that prints as this text, whichever library it came from, or else UTC."""
    if fixed := re.fullmatch(r"(?:UTC)?([-+])(\d\d):(\d\d)", text):
        return timezone(int(fixed[1] + "1") * timedelta(hours=int(fixed[2]), minutes=int(fixed[3])))
    if fixed := re.fullmatch(r"(tzoffset\(.*, |pytz\.FixedOffset\()(-?\d+)\)", text):
        return timezone(timedelta(seconds=int(fixed[2]) * (60 if text.startswith("pytz") else 1)))
    try:
        return ZoneInfo(re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"\1", text))
    except (KeyError, OSError, ValueError):
        return timezone(timedelta())
