"""What a clone asks of the NAS."""

import pytest
from harness.fuse import ROOT
from harness.programs import pvnfs

KIB, MIB = 1 << 10, 1 << 20


@pytest.mark.sanitize
def test_the_unwritten_part_of_a_new_file_is_not_fetched(lab, nfs_server):
    (nfs_server.directory / "origin").mkdir()
    origin, clone = (nfs_server.url("4.2", f"/export/{name}") for name in ("origin", "clone"))
    no_daemon = ["--control", lab.directory() / "none"]
    pvnfs("snapshot", "create", origin, "s", *no_daemon)
    pvnfs("clone", "create", origin, "s", clone, *no_daemon)
    daemon = lab.daemon(clone)
    fs = lab.virtiofs(daemon)
    file, size = fs.create(ROOT, "journal"), 2 * MIB + 5

    def contents() -> bytes:
        return b"".join(fs.read(file, 256 * KIB, at) for at in range(0, 3 * MIB, 256 * KIB))

    fs.write(file, b"head", 3)
    fs.setattr(file.node, size=size)
    before = daemon.status()["nas"]["read_bytes"]
    assert contents() == b"\0\0\0head".ljust(size, b"\0")
    assert daemon.status()["nas"]["read_bytes"] - before < 64 * KIB

    fs.write(fs.open_path("journal"), b"late", MIB)
    expected = (b"\0\0\0head".ljust(MIB, b"\0") + b"late").ljust(size, b"\0")
    assert contents() == expected
    fs.reboot()
    file = fs.open_path("journal")
    assert contents() == expected
