"""Each alert, with series that fire it and series that come close, a sample a minute."""

import json
import re

import pytest
import yaml

from tests.deploy.tools import ROOT, run

FILE = ROOT / "deploy/prometheus/rules.yaml"
RULES = [rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}
# The alert's labels, and each series with its firing and its quiet values.
CASES = {
    "SamestreamErrors": (
        {"backend": "gpu"},
        {
            'requests_total{backend="gpu"}': ("0+100x20", "0+100x20"),
            'errors_total{backend="gpu",status="502"}': ("0+6x20", "0+4x20"),
            'errors_total{backend="gpu",status="400"}': ("0x20", "0+50x20"),
        },
    ),
    "SamestreamSlowFirstToken": (
        {"model": "m"},
        {
            'time_to_first_token_seconds_bucket{model="m",le="5.0"}': ("0+90x20", "0+96x20"),
            'time_to_first_token_seconds_bucket{model="m",le="10.0"}': ("0+100x20", "0+100x20"),
            'time_to_first_token_seconds_bucket{model="m",le="+Inf"}': ("0+100x20", "0+100x20"),
        },
    ),
    "SamestreamTruncatedStreams": (
        {"backend": "gpu"},
        {
            'requests_total{backend="gpu"}': ("0+200x20", "0+200x20"),
            'broken_streams_total{backend="gpu"}': ("0+3x20", "0+1x20"),
        },
    ),
    "SamestreamLoops": (
        {},
        {
            'degenerate_outputs_total{kind="loop"}': ("0x14 5x5", "0x14 2x5"),
            'degenerate_outputs_total{kind="empty"}': ("0x20", "0+9x20"),
        },
    ),
    "SamestreamDrift": ({}, {"drift_total": ("0+1x20", "0x14 5x5")}),
    "SamestreamJournalDrops": ({"instance": "a"}, {'journal_dropped_total{instance="a"}': ("0x17 1x2", "0 7x19")}),
    "SamestreamJournalFailing": ({"instance": "a"}, {'journal_healthy{instance="a"}': ("1x15 0x4", "1x19 0")}),
    "SamestreamBackendDown": (
        {"backend": "gpu"},
        {
            'replica_up{backend="gpu",replica="a"}': ("0x20", "0x20"),
            'replica_up{backend="gpu",replica="b"}': ("1x15 0x4", "1x20"),
        },
    ),
    "SamestreamReplicasDown": (
        {"backend": "gpu"},
        {
            'replica_up{backend="gpu",replica="a"}': ("1x20", "1x20"),
            'replica_up{backend="gpu",replica="b",worker="0"}': ("0x20", "0x20"),
            'replica_up{backend="gpu",replica="b",worker="1"}': ("0x20", "1x20"),
        },
    ),
    "SamestreamReplicaSlow": (
        {"backend": "gpu", "replica": "b"},
        {'replica_slow{backend="gpu",replica="b"}': ("0x15 1x4", "0x19 1")},
    ),
    "SamestreamPoolTooSmall": (
        {"backend": "gpu"},
        {
            'held_tokens{backend="gpu"}': ("150x20", "10x20"),
            'replica_budget_tokens{backend="gpu",replica="a",instance="1"}': ("100x20", "100x20"),
            'replica_budget_tokens{backend="gpu",replica="a",instance="2"}': ("100x20", "100x20"),
            'replica_budget_tokens{backend="gpu",replica="b"}': ("200x20", "200x20"),
        },
    ),
    "SamestreamKeyWaits": ({"key": "a"}, {'key_queue_depth{key="a"}': ("3x20", "0x15 3x4")}),
    "SamestreamJournalFull": ({}, {"journal_filled_by_pins": ("1x20", "0x20")}),
    "SamestreamReplicaMismatch": (
        {"backend": "gpu", "replica": "b"},
        {
            'replica_verified{backend="gpu",replica="a"}': ("1x20", "1x20"),
            'replica_verified{backend="gpu",replica="b"}': ("1x15 0x4", "0x10 1x9"),
        },
    ),
    "SamestreamQueueFull": ({"backend": "gpu"}, {'queue_rejections_total{backend="gpu"}': ("0+1x20", "0 9x19")}),
    "SamestreamReloadRefused": (
        {"instance": "a", "result": "error"},
        {
            'config_reloads_total{instance="a",result="error"}': ("0x17 1x2", "0x20"),
            'config_reloads_total{instance="a",result="ok"}': ("0x20", "0+1x20"),
        },
    ),
}


@pytest.mark.parametrize("fires", [True, False])
@pytest.mark.parametrize("name", ALERTS)
def test_alert(name, fires, tmp_path):
    (labels, series), rule = CASES[name], ALERTS[name]
    notes = {
        key: re.sub(r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], rule["annotations"][key]).replace(
            "{{ $value }}", "50"
        )
        for key in ("summary", "action")
    }
    expected = [{"exp_labels": labels | rule["labels"], "exp_annotations": notes}] if fires else []
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f"samestream_{one}", "values": values[not fires]} for one, values in series.items()
        ],
        "alert_rule_test": [{"eval_time": "20m", "alertname": name, "exp_alerts": expected}],
    }
    (tmp_path / "case.json").write_text(json.dumps({"rule_files": [str(FILE)], "tests": [case]}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "case.json")
