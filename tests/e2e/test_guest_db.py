"""bench/guest-db runs both of its paths. How fast they are is not tested."""

import json

import pytest
from harness.programs import TOP, run


@pytest.mark.guest
def test_both_paths_are_measured():
    options = ["--seconds", "1", "--rounds", "1", "--megabytes", "8", "--json"]
    report = json.loads(run(TOP / "bench/guest-db", *options).stdout)
    (share,), (disk,) = report["iops"]["pvnfs"], report["iops"]["virtual disk"]
    assert share > 0
    assert report["ratio"] == pytest.approx(share / disk)
