"""The model test (tests/snapshot) and the contract suite, on snapshots and clones."""

import re

import pytest
from harness.programs import BUILD, pvnfs, run

MODEL = BUILD / "tests/snapshot/snapshot-model"
CONTRACT = BUILD / "tests/contract/contract"


def run_model(source, operations, *options, timeout=600):
    result = run(MODEL, "--operations", str(operations), *options, source.url, timeout=timeout)
    counts = {what: int(count) for count, what in re.findall(r"(\d+) (\w+)", result.stdout)}
    assert counts["operations"] >= operations and counts["snapshots"] and counts["crashes"]
    assert not list(source.directory.iterdir())


def test_model(source):
    run_model(source, 1000)


@pytest.mark.sanitize
def test_model_without_hard_links(lab):
    run_model(lab.source("local"), 1000, "--no-links", "--seed", "2")


def run_contract(*arguments):
    result = run(CONTRACT, *arguments)
    assert "[       OK ] every_size_comes_back" in result.stdout


def test_contract_under_snapshots(lab):
    # A removed file that a snapshot keeps has no link, but its handle still reaches it.
    left_out = "a_removed_object_is_stale,close_open_and_removal_race,*another_client"
    run_contract("--snapshots", "--except", left_out, lab.directory())


def test_contract_in_a_clone(lab):
    origin, clone = lab.directory(), lab.directory()
    pvnfs("snapshot", "create", origin, "base")
    pvnfs("clone", "create", origin, "base", clone)
    # A clone's listings come without attributes.
    run_contract("--one-client", "--except", "entries_describe_their_objects", clone)
