"""The contract suite (tests/contract) over every back end, alone and under the layers."""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from harness.nfs_server import START_KERNEL_NFSD
from harness.programs import BUILD, run

CONTRACT = BUILD / "tests/contract/contract"
EVERYTHING = "lock,xattr,allocate,holes,copy,exchange"
ON_TMPFS = EVERYTHING.replace("xattr,", "")  # it has user attributes only from Linux 6.6
ON_GANESHA = {"4.2": "lock,allocate,holes", "4.1": "lock", "3": ""}
ON_KERNEL_NFSD = {**ON_GANESHA, "4.2": "lock,xattr,allocate,holes,copy"}

# One test from each of the suites that a run may lack.
AS_ROOT = "open_checks_each_caller"
BEHIND = "the_server_holds_plain_files"
ORPHANS = "an_orphan_passes_between_users"
LOCAL = "handles_hold_no_descriptors"


def assert_passed(result, *tests: str):
    passed = re.findall(r"\[ +OK \] (\w+)", result.stdout)
    assert {"every_size_comes_back", *tests} <= set(passed)
    assert "FAILED" not in result.stdout + result.stderr


@pytest.fixture
def on_disk():
    with tempfile.TemporaryDirectory(prefix="pvnfs-", dir="/var/tmp") as name:
        yield Path(name)


@pytest.mark.parametrize("version", ON_GANESHA)
@pytest.mark.parametrize(
    "bare", [True, pytest.param(False, marks=pytest.mark.sanitize)], ids=["bare", "stack"]
)
def test_ganesha(nfs_server, version, bare):
    options = ["--can", ON_GANESHA[version], "--directory", nfs_server.directory]
    result = run(CONTRACT, *options, *(["--bare"] if bare else []), nfs_server.url(version))
    assert_passed(result, AS_ROOT, BEHIND if bare else ORPHANS)
    assert not list(nfs_server.directory.iterdir())


@pytest.mark.sanitize
def test_samba(lab):
    server = lab.smb_server()
    options = ["--can", "lock,allocate,copy", "--directory", server.directory, server.url()]
    result = run(CONTRACT, *options, env=os.environ | {"PVNFS_CREDENTIALS": server.credentials})
    assert_passed(result, BEHIND, "a_replaced_file_lasts_too")
    assert not list(server.directory.iterdir())


def cached(lab, mode):
    """With write-back, only close and unlock show a write to other clients."""
    back = ["--write-back", "--except", "each_way_to_sync_shows_another_client"]
    return ["--cache", lab.directory(), *(back if mode == "write-back" else [])]


@pytest.mark.parametrize(("version", "mode"), [("3", "write-through"), ("4.2", "write-back")])
def test_cached_ganesha(lab, nfs_server, version, mode):
    options = ["--can", ON_GANESHA[version], "--directory", nfs_server.directory]
    assert_passed(run(CONTRACT, *options, *cached(lab, mode), nfs_server.url(version)), BEHIND)


@pytest.mark.long
@pytest.mark.parametrize("mode", ["write-through", "write-back"])
def test_cached_samba(lab, mode):
    server = lab.smb_server()
    options = ["--can", "lock,allocate,copy", "--directory", server.directory, *cached(lab, mode)]
    environment = os.environ | {"PVNFS_CREDENTIALS": server.credentials}
    assert_passed(run(CONTRACT, *options, server.url(), env=environment), BEHIND)


@pytest.mark.threads
@pytest.mark.parametrize("mode", ["write-through", "write-back"])
def test_cached_local(lab, mode):
    assert_passed(run(CONTRACT, "--can", ON_TMPFS, *cached(lab, mode), lab.directory()), LOCAL)


@pytest.mark.sanitize
def test_local_on_tmpfs(lab):
    assert_passed(run(CONTRACT, "--bare", "--can", ON_TMPFS, lab.directory()), AS_ROOT, LOCAL)


@pytest.mark.threads
def test_local_on_disk(on_disk):
    assert_passed(run(CONTRACT, "--can", EVERYTHING, on_disk), AS_ROOT, LOCAL)


def test_local_as_plain_user(on_disk):
    program = shutil.copy(CONTRACT, on_disk)
    shutil.chown(on_disk, 4321, 4321)
    user = ["setpriv", "--reuid=4321", "--regid=4321", "--clear-groups"]
    assert_passed(run(*user, program, "--can", EVERYTHING, on_disk), LOCAL)


def test_local_on_overlayfs(lab):
    script = """
        mkdir lower upper work merged
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged
        exec "$@" merged
    """
    shell = ["unshare", "--mount", "sh", "-ec", script, "sh"]
    assert_passed(run(*shell, CONTRACT, "--can", ON_TMPFS, cwd=lab.directory()), AS_ROOT, LOCAL)


def boot(lab, kernel):
    """With one CPU: emulated ones that wait for each other crawl on a busy machine."""
    return lab.guest(lab.daemon(str(lab.directory())), kernel=kernel, options=["--cpus", "1"])


def run_in(guest, *arguments):
    return guest.run(shlex.join([f"/host{CONTRACT}", *arguments]), timeout=600)


@pytest.fixture(scope="module")
def kernel_nfsd(module_lab):
    guest = boot(module_lab, "6.12")
    guest.run(START_KERNEL_NFSD)
    return guest


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.parametrize("version", ON_KERNEL_NFSD)
def test_kernel_nfsd(kernel_nfsd, version):
    place = "/tmp/export?mountport=2050&" if version == "3" else "/?"
    url = f"nfs://127.0.0.1{place}version={version}"
    result = run_in(kernel_nfsd, "--can", ON_KERNEL_NFSD[version], "--directory=/tmp/export", url)
    assert_passed(result, AS_ROOT, BEHIND, ORPHANS)


@pytest.mark.guest
def test_local_on_debians_own_kernel(lab):
    """Its tmpfs loses a listing's place on a seek, and its clock for files is coarse."""
    assert_passed(run_in(boot(lab, "6.1"), "--can", ON_TMPFS, "/dev/shm"), AS_ROOT, LOCAL)
