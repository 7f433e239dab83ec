"""The contract suite (tests/contract) over every back end, alone and under the layers."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest
from harness.programs import BUILD, run

CONTRACT = BUILD / "tests/contract/contract"
ON_DISK = "lock,xattr,allocate,holes,copy,exchange"
ABILITIES = {
    "nfs4.2": "lock,allocate,holes",
    "nfs4.1": "lock",
    "nfs3": "",
    "local": ON_DISK.replace("xattr,", ""),  # tmpfs has user attributes only from Linux 6.6
}


def assert_passed(output: str, *tests: str):
    """`tests` are from the suites that a run may lack, and that this one must have."""
    assert "[  PASSED  ]" in output and "FAILED" not in output, output
    passed = re.findall(r"\[ +OK \] (\w+)", output)
    assert {"every_size_comes_back", *tests} <= set(passed)


def contract(*arguments, prefix=(), program=CONTRACT) -> str:
    result = run(*prefix, program, *arguments)
    return result.stdout + result.stderr


@pytest.fixture
def on_disk():
    with tempfile.TemporaryDirectory(prefix="pvnfs-", dir="/var/tmp") as name:
        yield Path(name)


def test_back_end(source):
    can = ABILITIES[source.kind]
    output = contract("--bare", "--can", can, "--directory", source.directory, source.url)
    assert_passed(output, "open_checks_each_caller", "the_server_holds_plain_files")
    assert not list(source.directory.iterdir())


@pytest.mark.parametrize("kind", ["nfs4.2", "nfs4.1", "nfs3"])
def test_whole_stack(lab, kind):
    source = lab.source(kind)
    output = contract("--can", ABILITIES[kind], "--directory", source.directory, source.url)
    assert_passed(output, "its_directories_can_be_removed", "an_orphan_passes_between_users")
    assert not list(source.directory.iterdir())


@pytest.mark.threads
def test_local_on_disk(on_disk):
    assert_passed(contract("--can", ON_DISK, on_disk), "callers_at_once_keep_their_identities")


def test_local_as_plain_user(on_disk):
    program = shutil.copy(CONTRACT, on_disk)
    share = on_disk / "share"
    share.mkdir()
    shutil.chown(on_disk, 4321, 4321)
    shutil.chown(share, 4321, 4321)
    user = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
    assert_passed(contract("--can", ON_DISK, share, prefix=user, program=program))
