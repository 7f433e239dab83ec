"""What is SMB's own: names, symlinks, modes, times, open files, locks and copies."""

import errno
import hashlib
import os
import stat
import time
from fcntl import F_RDLCK, F_UNLCK, F_WRLCK, LOCK_EX, LOCK_NB, lockf

import pytest
from harness.fuse import PUNCH_HOLE, ROOT
from harness.programs import pvnfs, run, wait_until

pytestmark = pytest.mark.sanitize

OWNER = 7


@pytest.fixture
def share(lab):
    return lab.faulty_smb_share()


def second_client(lab, share):
    server = share.proxy.server
    return lab.virtiofs(lab.daemon(server.url(), *server.login, "--cache", "never"))


def test_names_are_stored_as_the_linux_client_stores_them(share):
    stored = {'"*:<>?|\t': "\uf020\uf021\uf022\uf023\uf024\uf025\uf027\uf009", "a. ": "a.\uf028"}
    stored |= {"b .": "b \uf029", "é😀": "é😀"}
    for name in stored:
        share.fs.create(share.fs.mkdir(ROOT, name).node, name)
    for on_server in stored.values():
        assert (share.directory / on_server / on_server).is_file()
    assert {os.fsdecode(entry.name) for entry in share.fs.listdir(ROOT)} == {*stored, ".", ".."}
    assert share.fs.start.mkdir(ROOT, "a\\b").error() == errno.EINVAL


def test_names_that_differ_in_case_are_one(share):
    fs = share.fs
    file = fs.create(ROOT, "Readme")
    fs.close_file(file)
    assert fs.lookup(ROOT, "README").node == file.node
    assert fs.start.mkdir(ROOT, "readme").error() == errno.EEXIST
    fs.rename(ROOT, "Readme", ROOT, "README")
    assert os.listdir(share.directory) == ["README"]
    file = fs.open(file.node)
    fs.unlink(ROOT, "readME")
    assert fs.write(file, b"still open") == 10
    fs.close_file(file)
    wait_until(lambda: not os.listdir(share.directory), "the orphan to go")


def test_symlinks_have_the_mfsymlinks_form(share):
    def form(target: bytes) -> bytes:
        digest = hashlib.md5(target).hexdigest().encode()
        return (b"XSym\n%04d\n%s\n%s\n" % (len(target), digest, target)).ljust(1067)

    fs = share.fs
    fs.symlink(ROOT, "ours", "../a b")
    assert (share.directory / "ours").read_bytes() == form(b"../a b")
    (share.directory / "theirs").write_bytes(form(b"/etc/x"))
    (share.directory / "lookalike").write_bytes(form(b"/etc/x").replace(b"/x", b"/y"))
    assert os.fsdecode(fs.readlink(fs.resolve("theirs"))) == "/etc/x"
    assert stat.S_ISREG(fs.lookup(ROOT, "lookalike").attr.mode)
    assert fs.start.symlink(ROOT, "long", "x" * 1025).error() == errno.ENAMETOOLONG


def test_owners_and_modes_come_from_options(lab):
    options = ["--uid", "nobody", "--gid", "77", "--file-mode", "640", "--dir-mode", "0750"]
    fs = lab.faulty_smb_share(*options).fs
    attr = fs.setattr(fs.create(ROOT, "a", 0o777).node, mode=0o400, uid=5)
    assert (attr.uid, attr.gid, attr.mode) == (65534, 77, stat.S_IFREG | 0o640)
    assert fs.getattr(ROOT).mode == stat.S_IFDIR | 0o750


def test_a_read_only_file_can_be_made_writable_or_removed(lab):
    modes = ("--share", "store dos attributes = no", "--share", "map readonly = yes")
    share = lab.faulty_smb_share(server=modes)
    for name in "ab":
        (share.directory / name).touch(0o444)
    entry = share.fs.lookup(ROOT, "a")
    assert entry.attr.mode == stat.S_IFREG | 0o555
    assert share.fs.setattr(entry.node, mode=0o644).mode == stat.S_IFREG | 0o755
    share.fs.unlink(ROOT, "b")
    assert os.listdir(share.directory) == ["a"]


def test_inode_numbers_outlast_renames_and_restarts(lab, share):
    number = share.fs.mkdir(ROOT, "a").attr.ino
    share.fs.rename(ROOT, "a", ROOT, "b")
    share.proxy.crash()
    assert share.fs.lookup(ROOT, "b").attr.ino == number
    assert second_client(lab, share).lookup(ROOT, "b").attr.ino == number


def mtime(attr):
    return attr.mtime, attr.mtime_ns


@pytest.mark.parametrize("synced", [False, True])
def test_times_do_not_shift_after_close(share, synced):
    fs = share.fs
    file = fs.create(ROOT, "a")
    times = [mtime(fs.getattr(file.node))]
    for _ in range(2):
        fs.write(file, b"data")
        if synced:
            fs.fsync(file)
        times.append(mtime(fs.getattr(file.node)))
    fs.close_file(file)
    share.proxy.crash()
    assert mtime(fs.lookup(ROOT, "a").attr) == times[2] != times[1] != times[0]


@pytest.mark.parametrize("change", ["punch", "copy"])
def test_a_change_on_the_server_gets_its_time_at_once(share, change):
    fs = share.fs
    (share.directory / "other").write_bytes(b"x" * 8192)
    file = fs.create(ROOT, "a")
    before = mtime(fs.setattr(file.node, size=8192))
    time.sleep(0.05)  # longer than a tick of the server's clock
    if change == "punch":
        fs.fallocate(file, 0, 4096, PUNCH_HOLE)
    else:
        fs.copy_file_range(fs.open_path("other"), 0, file, 0, 4096)
    after = mtime(fs.getattr(file.node))
    fs.close_file(file)
    share.proxy.crash()
    assert mtime(fs.lookup(ROOT, "a").attr) == after > before


def test_a_directory_moves_with_open_locked_files_below_it(lab, share):
    fs, rival = share.fs, second_client(lab, share)
    file = fs.create(fs.mkdir(fs.mkdir(ROOT, "a").node, "b").node, "f")
    fs.setlk(file, OWNER, F_WRLCK)
    fs.write(file, b"before ")
    fs.rename(ROOT, "a", ROOT, "z")
    assert rival.getlk(rival.open_path("z/b/f"), OWNER, F_RDLCK).type == F_WRLCK
    fs.write(file, b"after", 7)
    fs.fsync(file)
    assert (share.directory / "z/b/f").read_bytes() == b"before after"


def test_unlink_waits_a_while_for_another_client_to_close_the_file(lab, share):
    other = second_client(lab, share)
    (share.directory / "a").touch()
    other.open_path("a")
    start = time.monotonic()
    unlinking = share.fs.start.unlink(ROOT, "a")
    wait_until(lambda: share.proxy.calls["DELETE"], "the removal")
    share.fs.mkdir(ROOT, "meanwhile")
    unlinking.result()
    assert time.monotonic() - start >= 1
    other.close()
    wait_until(lambda: os.listdir(share.directory) == ["meanwhile"], "the name to go")


def test_locks_reach_programs_on_the_server(share):
    file = share.fs.create(ROOT, "a")
    share.fs.setlk(file, OWNER, F_WRLCK, 10, 19)
    with (share.directory / "a").open("r+") as theirs:
        with pytest.raises(BlockingIOError):
            lockf(theirs, LOCK_EX | LOCK_NB, 1, 19)
        lockf(theirs, LOCK_EX | LOCK_NB, 1, 20)
        assert share.fs.start.setlk(file, OWNER, F_RDLCK, 0, 20).error() == errno.EAGAIN
        with pytest.raises(BlockingIOError):  # the failed change left the old lock standing
            lockf(theirs, LOCK_EX | LOCK_NB, 1, 10)


def test_our_own_read_lock_does_not_bar_a_write(lab, share):
    fs, rival = share.fs, second_client(lab, share)
    file = fs.create(ROOT, "a")
    fs.setlk(file, OWNER, F_RDLCK, 1, 2)
    assert fs.write(file, b"text") == 4
    theirs = rival.open_path("a")
    assert rival.getlk(theirs, OWNER, F_WRLCK).type == F_RDLCK
    assert rival.start.write(theirs, b"bad!").error() == errno.EACCES


def test_locks_outlast_a_restart_or_are_known_to_be_lost(lab, share):
    fs, rival = share.fs, second_client(lab, share)
    file = fs.create(ROOT, "a")
    theirs = rival.open_path("a")
    fs.setlk(file, OWNER, F_WRLCK, 100, 199)
    locks = share.proxy.calls["LOCK"]
    share.proxy.crash()
    wait_until(lambda: share.proxy.calls["LOCK"] >= locks + 3, "the lock to be taken again")
    assert rival.start.setlk(theirs, OWNER, F_RDLCK, 100, 100).error() == errno.EAGAIN

    share.proxy.refusing = True
    share.proxy.cut()
    wait_until(lambda: not rival.start.setlk(theirs, OWNER, F_WRLCK, 100, 100).error(), "the lock")
    share.proxy.refusing = False
    assert fs.start.write(file, b"bad").error() == errno.EIO
    assert "the locks on 'a' were lost" in share.daemon.log()
    fs.setlk(file, OWNER, F_UNLCK)
    assert fs.write(file, b"good") == 4


def test_a_copy_stays_on_the_server(share):
    data = os.urandom(20 << 20)
    (share.directory / "a").write_bytes(data)
    source, target, done = share.fs.open_path("a"), share.fs.create(ROOT, "b"), 0
    while count := share.fs.copy_file_range(source, done, target, done, 1 << 30):
        done += count
    assert (share.directory / "b").read_bytes() == data
    assert not share.proxy.calls["READ"] and not share.proxy.calls["WRITE"]


def test_a_full_share_says_so(lab):
    directory = lab.directory()
    run("mount", "-t", "tmpfs", "-o", "size=1m", "none", directory)
    lab.callback(run, "umount", "--lazy", directory)
    share = lab.faulty_smb_share(directory=directory)
    fs = share.fs
    source, target = fs.create(ROOT, "a"), fs.create(ROOT, "b")
    fs.write(source, bytes(800_000))
    assert fs.start.copy_file_range(source, 0, target, 0, 800_000).error() == errno.EOPNOTSUPP
    assert fs.start.write(target, bytes(800_000)).error() == errno.ENOSPC
    assert fs.read(source, 10) == bytes(10)


def test_other_commands_take_the_log_in(lab):
    server = lab.smb_server()
    load = ["--seconds", "0.1", "--size", "1M"]
    pvnfs("bench", "load", "--direct", server.url(), *server.login, "--seal", *load)
    mount = lab.directory()
    pvnfs("mount", server.url(), mount, *server.login)
    lab.callback(run, "umount", mount)
    (mount / "a").write_text("mounted")
    assert os.listdir(server.directory) == ["a"]
