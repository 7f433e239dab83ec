"""Standing in for virtiofsd, without libvirt itself."""

import errno
import json
import os
import signal
import socket
from types import SimpleNamespace

import pytest
from harness.fuse import ROOT
from harness.launcher import Launched, environment_for
from harness.programs import PATIENCE, PVNFSD, halt, pvnfs, run, thread_reports, wait_until
from harness.virtiofs import fails

POSIX_LOCKS, FLOCK_LOCKS, DIRECT_IO = 1 << 1, 1 << 10, 1
BOTH_LOCKS = POSIX_LOCKS | FLOCK_LOCKS
OLD_LIBVIRT = "cache=none,sandbox=chroot,xattr,no_flock,no_posix_lock"
PROXMOX = ["--xattr", "--announce-submounts", "--allow-direct-io", "--inode-file-handles=prefer"]


@pytest.fixture
def launch(lab):
    def start(service, *flags, **options):
        launched = Launched(lab.directory(), service, *flags, **options)
        lab.callback(launched.stop)
        return launched

    return start


@pytest.fixture
def folder(lab):
    directory = lab.directory() / "a,b"
    directory.mkdir()
    (directory / "file").write_text("real")
    return directory


@pytest.fixture
def placeholder(lab):
    directory = lab.directory()
    (directory / "file").write_text("decoy")
    return directory


def service_for(lab, source, placeholder, *keys):
    return lab.service({}, "[share vm]", f"source = {source}", f"directory = {placeholder}", *keys)


@pytest.fixture
def service(lab, folder, placeholder):
    service = service_for(lab, folder, placeholder)
    wait_until(service.socket_of("vm").exists, "the share")
    return service


def terms(fs) -> tuple:
    """Whether the guest caches data, which locks it sends, and whether it sees attributes."""
    file = fs.open_path("file")
    assert fs.read(file, 100) == b"real"
    xattrs = fails(fs.start.getxattr(file.node, "user.absent")) != errno.ENOSYS
    return not file.flags & DIRECT_IO, fs.negotiated.flags & BOTH_LOCKS, xattrs


def test_capabilities():
    capabilities = json.loads(run(PVNFSD, "--print-capabilities").stdout)
    assert capabilities["type"] == "fs" and "separate-options" in capabilities["features"]


FLAGS = [
    (["-o", OLD_LIBVIRT, "--thread-pool-size=16"], (False, 0, True)),
    (["-o", "cache=always,no_xattr,flock,no_posix_lock", "-f"], (True, FLOCK_LOCKS, False)),
    (["-ono_flock", "--sandbox", "namespace", "--rlimit-nofile=9"], (True, POSIX_LOCKS, True)),
    ([*PROXMOX, "--cache=metadata"], (False, BOTH_LOCKS, True)),
]


@pytest.mark.parametrize(("flags", "expected"), FLAGS)
def test_a_plain_directory_is_served_until_the_guest_leaves(lab, launch, folder, flags, expected):
    launched = launch(None, "-o", f"source={str(folder).replace(',', ',,')}", *flags)
    with lab.virtiofs(launched.socket) as fs:
        assert terms(fs) == expected
    assert launched.wait() == 0


@pytest.mark.sanitize
@pytest.mark.threads
def test_each_handed_over_guest_has_its_own_flags(lab, launch, service, placeholder):
    alias = lab.directory() / "alias"
    alias.symlink_to(placeholder)
    for flags, expected in FLAGS:
        launched = launch(service, "--shared-dir", f"{alias}/", *flags)
        with lab.virtiofs(launched.socket) as fs:
            assert terms(fs) == expected
            assert service.status()["guest"] == "mounted"
            assert launched.process.poll() is None
        assert launched.wait() == 0
    assert terms(lab.virtiofs(service.socket_of("vm"))) == (True, BOTH_LOCKS, True)


def test_the_launched_process_is_not_in_the_guests_path(lab, launch, service, placeholder, folder):
    launched = launch(service, f"--shared-dir={placeholder}")
    fs = lab.virtiofs(launched.socket)
    launched.stop()
    fs.reboot()
    fs.mkdir(ROOT, "new")
    assert (folder / "new").is_dir() and os.listdir(placeholder) == ["file"]


def test_a_handed_over_guest_keeps_its_flags_through_a_restart(lab, launch, service, placeholder):
    launched = launch(service, f"--shared-dir={placeholder}", "-o", "cache=none,no_xattr")
    with lab.virtiofs(launched.socket) as fs:
        pvnfs("restart", "--control", service.control)
        assert terms(fs) == (False, BOTH_LOCKS, False)
        assert launched.process.poll() is None
    assert launched.wait() == 0


def test_the_daemons_end_reaches_the_guest(launch, service, placeholder):
    launched = launch(service, f"--shared-dir={placeholder}")
    with socket.socket(socket.AF_UNIX) as guest:
        guest.settimeout(PATIENCE)
        guest.connect(str(launched.socket))
        wait_until(lambda: "handed" in launched.log(), "the hand-over")
        service.kill()
        assert guest.recv(1) == b""
        assert launched.wait() == 0


def test_a_second_guest_is_refused(lab, launch, service, placeholder):
    first = lab.virtiofs(launch(service, "--shared-dir", placeholder).socket)
    second = launch(service, "--shared-dir", placeholder)
    with socket.socket(socket.AF_UNIX) as guest:
        guest.connect(str(second.socket))
        assert second.wait() == 1
    assert "share vm is in use by a guest" in second.log()
    assert terms(first)


@pytest.mark.parametrize(
    "flag",
    ["--posix-acl", "--writeback", "-o writeback", "-o xattrmap=:x:", "-o novel", "--novel"]
    + ["--inode-file-handles=mandatory", "--security-label", "--modcaps=-mknod", "-o timeout"],
)
def test_a_flag_that_cannot_be_honoured_is_named(launch, folder, flag):
    launched = launch(None, "--shared-dir", folder, *flag.split())
    assert launched.wait() == 2
    assert flag.partition("=")[0] in launched.log()


@pytest.mark.parametrize("flag", ["--readonly", "--uid-map=:0:1000:1:", "--squash=root"])
def test_a_flag_that_needs_another_share_is_named(launch, service, placeholder, flag):
    launched = launch(service, "--shared-dir", placeholder, flag)
    assert launched.wait() == 2
    assert f"cannot honour {flag.partition('=')[0]}" in launched.log()


def test_locks_are_not_promised_over_nfs3(lab, launch, nfs_server, placeholder):
    service = service_for(lab, nfs_server.url("3"), placeholder)
    wait_until(lambda: "serving" in service.log(), "the source")
    for source in (placeholder, nfs_server.url("3")):
        launched = launch(service, "--shared-dir", source, "-o", "posix_lock")
        assert launched.wait() != 0
        assert "cannot honour -o posix_lock: over NFSv3" in launched.log()


def test_id_ranges_in_virtiofsds_form(lab, launch, folder):
    os.chown(folder / "file", 1005, 2007)
    maps = ["--uid-map=:0:1000:10:", "--gid-map", "/0/2000/10/"]
    fs = lab.virtiofs(launch(None, "--shared-dir", folder, *maps).socket)
    attr = fs.lookup(ROOT, "file").attr
    assert (attr.uid, attr.gid) == (5, 7)


def test_a_placeholder_is_never_served(lab, launch, service, placeholder):
    def refusal(known_service) -> str:
        launched = launch(known_service, "--shared-dir", placeholder)
        assert launched.wait() == 1
        return launched.log()

    pvnfs("share", "remove", "vm", "--control", service.control)
    assert "has no share for it" in refusal(service)
    service.stop()
    assert "stands for share vm" in refusal(None)  # by its mark alone
    by_hand = [PVNFSD, "--socket-path", lab.directory() / "s", "--shared-dir", placeholder]
    environment = environment_for(None, lab.directory())
    assert "stands for share vm" in run(*by_hand, env=environment, status=1).stderr

    os.removexattr(placeholder, "user.pvnfs.share")
    assert "start pvnfsd" in refusal(service)  # by the file alone
    service.control.with_name("pvnfs.conf").write_text("[share vm]\nsorce = x\n")
    assert "cannot tell whether" in refusal(service)


def test_a_launch_outlasts_being_stopped(lab, launch, folder):
    service = SimpleNamespace(control=lab.directory() / "control.sock")
    listener = lab.enter_context(socket.create_server(str(service.control), family=socket.AF_UNIX))
    listener.settimeout(PATIENCE)
    launched = launch(service, "--shared-dir", folder)
    pid = launched.process.pid
    with listener.accept()[0] as daemon:
        assert daemon.recv(4096)
        wait_until(lambda: "S (sleeping)" in thread_reports(pid)[0], "its read")
        halt(pid)
        os.kill(pid, signal.SIGCONT)
        daemon.sendall(b'{"error": "not today"}\n')
        assert launched.wait() == 1
    assert "not today" in launched.log()


def test_a_share_added_later_and_not_yet_made(lab, launch, folder):
    service, directory = lab.service({}), lab.directory() / "new"
    add = ["share", "add", "--control", service.control]
    pvnfs(*add, "vm", folder, "--directory", directory)
    assert terms(lab.virtiofs(launch(service, "--shared-dir", directory).socket))
    twin = pvnfs(*add, "twin", folder, "--directory", f"{directory}/.", status=1)
    assert "shares vm and twin have the same directory" in twin.stderr


def test_a_guest_can_start_before_the_nas(lab, launch, nfs_server, placeholder):
    nfs_server.kill()
    service = service_for(lab, nfs_server.url("4.2"), placeholder)
    wait_until(service.socket_of("vm").exists, "the share")
    fs = lab.virtiofs(launch(service, "--shared-dir", placeholder).socket, init=False)
    mount = fs.start.init()
    nfs_server.start()
    mount.result()
    fs.mkdir(ROOT, "new")
    assert (nfs_server.directory / "new").is_dir()


def test_a_client_sees_the_daemon_and_not_its_launcher(launch, folder):
    launched = launch(None, "--shared-dir", folder)
    wait_until(lambda: "serving" in launched.log(), "the daemon")
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(launched.socket))
        peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        assert os.path.samefile(f"/proc/{peer}/exe", PVNFSD)


def test_a_descriptor_that_does_not_listen(lab, folder):
    with (folder / "file").open() as file:
        command = [PVNFSD, f"--fd={file.fileno()}", "--shared-dir", folder]
        environment = environment_for(None, lab.directory())
        result = run(*command, pass_fds=[file.fileno()], env=environment, status=1)
    assert "is not a Unix socket that listens" in result.stderr


def test_syslog(lab, launch, folder, tmp_path):
    private_dev = """cd "$0"; mkdir shm; touch null; mount --rbind /dev/shm shm
        mount --bind /dev/null null; mount --rbind . /dev; cd /; exec "$@" """
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as log:
        log.settimeout(PATIENCE)
        log.bind(str(tmp_path / "log"))
        wrapper = ["unshare", "--mount", "sh", "-ec", private_dev, tmp_path]
        flags = ["--shared-dir", folder, "--syslog", "--sandbox=strict"]
        launched = launch(None, *flags, wrapper=wrapper)
        while b"serving" not in (line := log.recv(4096)):
            pass
        assert line.startswith(b"<30>") and b"pvnfsd[" in line
        assert terms(lab.virtiofs(launched.socket)) and not launched.log()


def test_readiness_is_announced_once_every_socket_listens(lab, folder):
    path = lab.directory() / "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.settimeout(PATIENCE)
        manager.bind(str(path))
        shares = {f"s{number}": str(folder) for number in range(8)}
        environment = os.environ | {"NOTIFY_SOCKET": str(path)}
        service = lab.service(shares, env=environment)
        assert manager.recv(100) == b"READY=1"
        assert all(service.socket_of(name).exists() for name in shares)
