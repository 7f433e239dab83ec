"""The model test (tests/snapshot) and the contract suite, on snapshots and clones."""

import os
import re

import pytest
from harness.nfs_server import SOURCE_KINDS
from harness.programs import BUILD, PVNFS, pvnfs, run

MODEL = BUILD / "tests/snapshot/snapshot-model"
CONTRACT = BUILD / "tests/contract/contract"


def run_model(source, operations, *options, timeout=600):
    login = {"PVNFS_CREDENTIALS": source.login[1]} if source.login else {}
    command = MODEL, "--pvnfs", PVNFS, "--operations", str(operations), *options, source.url
    result = run(*command, timeout=timeout, env=os.environ | login)
    counts = {what: int(count) for count, what in re.findall(r"(\d+) (\w+)", result.stdout)}
    assert counts["operations"] >= operations and counts["snapshots"] and counts["crashes"]
    assert not list(source.directory.iterdir())
    return counts


@pytest.mark.parametrize("kind", ["nfs4.2", "nfs3", "smb", "local"])
def test_model(lab, kind):
    counts = run_model(lab.source(kind), 2000 if kind == "local" else 600)
    assert counts["daemons"] or kind != "local"


@pytest.mark.long
@pytest.mark.parametrize("kind", [*SOURCE_KINDS, "smb"])
def test_model_for_longer(lab, kind):
    run_model(lab.source(kind), 20_000, "--seed", "3", timeout=3600)


def test_model_with_few_changes_between_commands(lab):
    """This seed clones a clone in the middle of its deletion."""
    run_model(lab.source("local"), 900, "--seed", "3", "--stretch", "3")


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
