"""How many extractors a backlog calls for. Ray's controller imports this, so it imports nothing heavy."""

import math
from typing import Any

_VIDEOS_FOR_EACH = 4


def by_backlog(context: Any) -> tuple[int, dict[str, Any]]:
    """Every extractor reports the same shared backlog. Ray applies the bounds and the delays."""
    reports = (context.raw_metrics or {}).get("backlog", {}).values()
    latest = max((series[-1] for series in reports if series), key=lambda point: point.timestamp, default=None)
    return context.target_num_replicas if latest is None else max(1, math.ceil(latest.value / _VIDEOS_FOR_EACH)), {}
