"""Promtool fires each alert about Kafka on the series that its fault gives, and none on those of a healthy service."""

import json
import subprocess
from pathlib import Path

import pytest
from footage import require

RULES = Path(__file__).parents[1] / "deploy" / "alerts.yaml"
STOPS = "0x20 stale"  # Samples are 15 s apart, so each fault starts after five minutes.
FIRST_LAG = 'reelpick_consumer_lag{topic="t",partition="0",replica="a"}'
SECOND_LAG = 'reelpick_consumer_lag{topic="t",partition="1",replica="b"}'
PARTITIONS = 'reelpick_topic_partitions{topic="t",replica="a"}'
LOST = 'reelpick_events_lost_total{topic="t",replica="a"}'
HEALTHY = {
    "reelpick_consumers_wanted": "2x400",
    "reelpick_consumers_reading": "2x400",
    FIRST_LAG: "0x400",
    SECOND_LAG: "0x400",
    PARTITIONS: "2x400",
    LOST: "0x400",
}
NONE_READING = {"reelpick_consumers_reading": "2x20 0x400", FIRST_LAG: STOPS, SECOND_LAG: STOPS}
CASES = {
    "healthy": ({}, "10m", []),
    "no Kafka": ({"reelpick_consumers_wanted": "0x400", PARTITIONS: "_"} | NONE_READING, "10m", []),
    "a rebalance": ({"reelpick_consumers_reading": "2x20 0 0 2x400", FIRST_LAG: "0x20 stale _ 0x400"}, "6m", []),
    "brokers dead for 100 s": (NONE_READING, "6m40s", ["ReelpickNotConsuming"]),
    "every consumer gone": (NONE_READING | {PARTITIONS: "2x20 stale"}, "30m", ["ReelpickNotConsuming"]),
    "a partition that nobody holds": ({SECOND_LAG: STOPS}, "8m", ["ReelpickPartitionsUnread"]),
    "a topic that nobody reads": ({FIRST_LAG: STOPS, SECOND_LAG: STOPS}, "8m", ["ReelpickPartitionsUnread"]),
    "added partitions unread": ({PARTITIONS: "2x20 3x400"}, "8m", ["ReelpickPartitionsUnread"]),
    "events lost": ({LOST: "0x300 5x100"}, "80m", ["ReelpickEventsLost"]),
    "events lost before the first scrape": ({LOST: "5x400"}, "1m", ["ReelpickEventsLost"]),
    "events lost long ago": ({LOST: "5x400"}, "80m", []),
}


@pytest.mark.parametrize(("changes", "at", "alerts"), CASES.values(), ids=CASES)
def test_just_the_right_alerts_fire(tmp_path, changes, at, alerts):
    series = [{"series": name, "values": values} for name, values in (HEALTHY | changes).items()]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": at,
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts],
    }
    test = {"interval": "15s", "input_series": series, "promql_expr_test": [firing]}
    case = tmp_path / "case.yaml"
    case.write_text(json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "15s", "tests": [test]}))
    done = subprocess.run([require("promtool"), "test", "rules", case], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
