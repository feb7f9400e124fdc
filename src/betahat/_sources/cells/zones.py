"""Time zones, under names that a model file can hold: `Europe/Oslo`, `UTC` or `+09:00`."""

from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo

SEVERAL = "several"  # offsets from UTC, with no rule that says which holds when


def zone_name(zone: tzinfo | str | None) -> str:
    if zone is None or isinstance(zone, str):
        return "UTC" if zone in ("+00:00", "Etc/UTC", "GMT", "Z") else zone or ""
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo, pytz
        return zone_name(key)
    if zone.utcoffset(None) is None:
        return SEVERAL
    return zone_name(datetime(2000, 1, 1, tzinfo=zone).isoformat()[19:])


def common_zone(names: Iterable[str]) -> str:
    first, *others = set(names) or {""}
    return SEVERAL if others else first


def as_tzinfo(name: str) -> tzinfo | None:
    """The rules of a zone; None if they are not known. Dates without a zone count as UTC."""
    from zoneinfo import ZoneInfo

    if name in ("", "UTC"):
        return UTC
    try:
        return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        return None
