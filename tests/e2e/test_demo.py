"""scripts/demo."""

import os
import re
from pathlib import Path

import pytest
from harness.programs import BUILD, PATIENCE, SCRIPTS, run
from harness.trees import describe_tree

pytestmark = pytest.mark.guest


def demo(*arguments, **options):
    environment = os.environ | {"PVNFS_BUILD": str(BUILD)}
    return run(SCRIPTS / "demo", *arguments, env=environment, timeout=3 * PATIENCE, **options)


def test_private_server_shows_the_guests_files():
    in_guest, on_server = demo().stdout.split("The same files on the server")
    assert re.search(r"read: IOPS=[1-9].*write: IOPS=[1-9]", in_guest, re.DOTALL)
    checksums = re.findall(r"^[0-9a-f]{64} .*", in_guest, re.MULTILINE)
    assert len(checksums) == 2
    assert all(line in on_server for line in checksums)
    assert not Path(re.search(r"(\S+) is exported", in_guest)[1]).exists()


@pytest.mark.long
def test_own_export_is_left_as_it_was(nfs_server):
    (nfs_server.directory / "hello.txt").write_text("the user's own")
    before = describe_tree(nfs_server.directory)
    assert "write: IOPS=" in demo(nfs_server.url()).stdout
    assert describe_tree(nfs_server.directory) == before


def test_wrong_source_fails_before_a_guest_boots(nfs_server):
    result = demo(nfs_server.url(path="/absent"), status=1)
    assert "Booting" not in result.stdout
    assert "/absent" in result.stderr
