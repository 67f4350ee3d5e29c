"""Times in Avro records, each a count since 1970 in a unit that the writer's schema may name."""

from collections.abc import Iterator, Set
from datetime import UTC, datetime
from enum import Enum
from typing import Any

from reelpick.schemas.errors import ReelpickError
from reelpick.schemas.events import from_microseconds, to_microseconds

TIME_FIELDS = ("occurred_at", "created_at")
# The end is less than a thousand times as far from 1970 as the start, so a count falls here in at most one unit.
_EARLIEST_US = to_microseconds(datetime(1971, 1, 1, tzinfo=UTC))
_LATEST_US = to_microseconds(datetime(2900, 1, 1, tzinfo=UTC))
_YEAR_ONE_US = to_microseconds(datetime.min.replace(tzinfo=UTC))


class Unit(Enum):
    """Each value is the unit's length in nanoseconds."""

    DAYS = 86_400 * 10**9
    SECONDS = 10**9
    MILLISECONDS = 10**6
    MICROSECONDS = 10**3
    NANOSECONDS = 1


# Avro's logical types, then Kafka Connect's and Debezium's names. A time that has no zone is taken to be in UTC.
_UNITS = {
    "date": Unit.DAYS,
    "timestamp-millis": Unit.MILLISECONDS,
    "timestamp-micros": Unit.MICROSECONDS,
    "timestamp-nanos": Unit.NANOSECONDS,
    "local-timestamp-millis": Unit.MILLISECONDS,
    "local-timestamp-micros": Unit.MICROSECONDS,
    "local-timestamp-nanos": Unit.NANOSECONDS,
    "org.apache.kafka.connect.data.Date": Unit.DAYS,
    "org.apache.kafka.connect.data.Timestamp": Unit.MILLISECONDS,
    "io.debezium.time.Date": Unit.DAYS,
    "io.debezium.time.Timestamp": Unit.MILLISECONDS,
    "io.debezium.time.MicroTimestamp": Unit.MICROSECONDS,
    "io.debezium.time.NanoTimestamp": Unit.NANOSECONDS,
}


def declared_units(schema: Any) -> Iterator[tuple[str, Unit]]:
    """Yield each time field of a record's schema with its unit, which is microseconds where none is named."""
    records = [branch for branch in _branches(schema) if branch["type"] == "record"]
    for field in (field for record in records for field in record["fields"] if field["name"] in TIME_FIELDS):
        for branch in (branch for branch in _branches(field["type"]) if branch["type"] in ("int", "long")):
            names = (str(branch.get(key)) for key in ("logicalType", "connect.name"))
            yield field["name"], next((_UNITS[name] for name in names if name in _UNITS), Unit.MICROSECONDS)


def to_time(field: str, count: int, units: Set[Unit]) -> datetime:
    """Return the time that `count` stands for in one of `units`, or refuse it as being in the wrong unit.

    There are several units where schemas differ only in those, since they then share a fingerprint.
    """
    for unit in units:
        if _is_believable(microseconds := count * unit.value // 1000):
            return from_microseconds(microseconds)
    # No wrong unit puts a recent time before 1970, so such a time is meant. It often stands for "unknown".
    if _YEAR_ONE_US <= (microseconds := count * min(unit.value for unit in units) // 1000) <= 0:
        return from_microseconds(microseconds)
    expected = " or ".join(sorted(unit.name.lower() for unit in units))
    likely = [unit.name.lower() for unit in Unit if _is_believable(count * unit.value // 1000)]
    fault = f"looks like {likely[0]}" if likely else "is not a time between 1971 and 2900"
    raise ReelpickError(f"{field} ({count}) {fault}: by its schema it must count {expected} since 1970")


def _is_believable(microseconds: int) -> bool:
    return _EARLIEST_US <= microseconds < _LATEST_US


def _branches(schema: Any) -> list[dict[str, Any]]:
    """Return the types that a schema allows, each in its long form."""
    branches = schema if isinstance(schema, list) else [schema]
    return [branch if isinstance(branch, dict) else {"type": branch} for branch in branches]
