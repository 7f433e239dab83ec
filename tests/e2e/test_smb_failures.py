"""Whatever an SMB server or the network does, the guest waits and then carries on.

For a long run: PVNFS_FAULTS=100 PVNFS_SEED=7 pytest -s tests/e2e/test_smb_failures.py -k load
"""

import errno
import os

import pytest
from harness.fuse import ROOT
from harness.load import Faults, VerifyingLoad
from harness.programs import PATIENCE, wait_until
from harness.smb_proxy import AFTER, BEFORE, CHANGES_TO_NAMES

FAULTS = int(os.environ.get("PVNFS_FAULTS", "10"))
SEED = int(os.environ.get("PVNFS_SEED", "1"))


class SmbFaults(Faults):
    def put_off(self):
        self.proxy.server.freeze()
        self.proxy.server.thaw()

    black_hole = put_off

    def cut_a_change(self):
        self.wait_for(self.proxy.cut_at(*CHANGES_TO_NAMES).sprung.is_set)

    def cut_any_call(self):
        self.wait_for(self.proxy.cut_at(moment=self.random.choice([BEFORE, AFTER])).sprung.is_set)


@pytest.mark.threads
@pytest.mark.sanitize
def test_verifying_load(lab):
    share = lab.faulty_smb_share("--write-pool", "4M")
    load = VerifyingLoad(share.fs, share.directory, SEED)
    faults = SmbFaults(share.proxy, SEED)
    load.run_under(faults, FAULTS)

    share.proxy.crash()
    load.compare(on_smb=True)
    print(f"{load.requests} requests, {share.proxy.forgotten_writes} forgotten, {faults.counts}")
    assert all(lane.steps for lane in load.lanes) and "lost" not in share.daemon.log()


def test_writes_that_were_not_flushed_are_sent_again(lab):
    share = lab.faulty_smb_share()
    fs, proxy = share.fs, share.proxy
    file = fs.create(ROOT, "a")
    while not proxy.forgotten_writes:  # a flush comes unasked after a few seconds
        fs.write(file, b"first")
        fs.write(file, b"second", 3)
        proxy.crash()
    assert fs.read(file, 99) == b"firsecond"
    fs.write(file, b"F")
    fs.fsync(file)
    share.daemon.kill()
    proxy.crash()
    assert (share.directory / "a").read_bytes() == b"Firsecond"


@pytest.mark.parametrize("moment", [BEFORE, AFTER])
def test_each_change_to_a_name_happens_once(lab, moment):
    share = lab.faulty_smb_share()
    fs = share.fs
    (share.directory / "old").touch()
    for command, change, names in [
        ("MAKE", lambda: fs.close_file(fs.create(ROOT, "a", flags=os.O_RDWR | os.O_EXCL)), "a old"),
        ("MAKE", lambda: fs.mkdir(ROOT, "d"), "a d old"),
        ("WRITE", lambda: fs.symlink(ROOT, "s", "a"), "a d old s"),
        ("LINK", lambda: fs.link(fs.resolve("a"), ROOT, "b"), "a b d old s"),
        ("RENAME", lambda: fs.rename(ROOT, "b", ROOT, "old"), "a d old s"),
        ("RENAME", lambda: fs.rename(ROOT, "d", ROOT, "e"), "a e old s"),
        ("DELETE", lambda: fs.unlink(ROOT, "a"), "e old s"),
        ("DELETE", lambda: fs.rmdir(ROOT, "e"), "old s"),
    ]:
        trap = share.proxy.cut_at(command, moment=moment)
        change()
        trap.wait()
        assert sorted(os.listdir(share.directory)) == names.split()
    assert os.fsdecode(fs.readlink(fs.resolve("s"))) == "a"
    share.proxy.cut_at(moment=moment)
    assert fs.start.create(ROOT, "old", flags=os.O_RDWR | os.O_EXCL).error() == errno.EEXIST


def test_a_file_replaced_during_an_outage_is_left_alone(lab):
    share = lab.faulty_smb_share()
    file = share.fs.create(ROOT, "a")
    share.proxy.server.kill()
    (share.directory / "b").write_text("theirs")
    (share.directory / "b").rename(share.directory / "a")
    share.proxy.server.start()
    assert share.fs.start.write(file, b"ours").error() == errno.ESTALE
    assert (share.directory / "a").read_text() == "theirs"


def test_a_timeout_gives_eio_and_then_the_share_recovers(lab):
    share = lab.faulty_smb_share("--nas-timeout", "1")
    share.proxy.refusing = True
    share.proxy.server.freeze()
    assert share.fs.start.lookup(ROOT, "a").error() == errno.EIO
    assert share.daemon.status()["state"] == "stalled"
    share.proxy.server.thaw()
    share.proxy.refusing = False
    wait_until(lambda: share.fs.start.lookup(ROOT, "a").error() == errno.ENOENT, "an answer")


def test_a_daemon_stops_while_the_server_is_away(lab):
    share = lab.faulty_smb_share("--stop-timeout", "0.2")
    share.proxy.server.freeze()
    share.proxy.cut()
    share.fs.start.lookup(ROOT, "a")
    wait_until(lambda: share.proxy.connections, "a log-in that hangs")
    share.daemon.process.terminate()
    assert share.daemon.process.wait(PATIENCE) in (0, 1)


def test_a_name_in_a_directory_that_another_client_moved_is_not_called_absent(lab):
    source = lab.source("smb")
    (source.directory / "d").mkdir()
    (source.directory / "d/file").touch()
    fs = lab.virtiofs(lab.daemon(source, "--cache", "never"))
    directory = fs.lookup(ROOT, "d").node
    assert fs.start.lookup(directory, "absent").error() == errno.ENOENT
    (source.directory / "d").rename(source.directory / "moved")
    assert fs.start.lookup(directory, "file").error() == errno.ESTALE
    (source.directory / "d").mkdir()
    assert fs.start.lookup(directory, "file").error() == errno.ESTALE
