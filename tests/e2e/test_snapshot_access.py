"""Snapshots, clones and their copies admit nobody whom an ACL kept from the original."""

import os
import shlex
from dataclasses import replace

import pytest
from harness.acls import check_acls
from harness.nfs_server import START_KERNEL_NFSD
from harness.programs import BUILD, TOP, pvnfs, run
from harness.snapshots import Target, part_of


@pytest.mark.sanitize
def test_an_acl_that_is_stricter_than_the_mode(lab):
    check_acls(lab, lab.source("local"))


@pytest.mark.guest
@pytest.mark.long
def test_the_same_over_nfs(lab):
    """On the kernel's server, since Debian's nfs-ganesha neither shows ACLs nor enforces them."""
    machine = ["--cpus=1", "--qemu-arg=-cpu", "--qemu-arg=Nehalem"]  # DPDK needs SSE4.2
    guest = lab.guest(lab.daemon(str(lab.directory())), options=machine)
    guest.run(START_KERNEL_NFSD)
    for name, url in [("4", "/4?version=4.2"), ("3", "/tmp/export/3?version=3&mountport=2050")]:
        words = f"nfs://127.0.0.1{url}", f"/tmp/export/{name}"
        script = f"mkdir {words[1]}; cd /host{TOP}/tests/e2e; export PVNFS_BUILD=/host{BUILD}"
        guest.run(f"{script}; /usr/bin/python3 -Bm harness.acls {shlex.join(words)}", timeout=900)


def can_list(source, login, path) -> bool:
    result = pvnfs("snapshot", "list", f"{source.url}/{path}", *login, status=None)
    assert result.returncode == 0 or "Permission denied" in result.stderr, result.stderr
    return result.returncode == 0


@pytest.mark.sanitize
def test_on_smb_another_user_cannot_enter_the_store(lab):
    top = lab.source("smb")
    other = top.server.add_user("bin")
    top = replace(top, login=top.server.add_user("daemon"))
    source, clone = part_of(top, "origin"), part_of(top, "clone")
    for place in (source, clone):
        place.directory.chmod(0o777)
    for name, mode in [("open", 0o755), ("closed", 0o700)]:
        run(
            "install",
            "-d",
            "-o",
            "daemon",
            "-g",
            "daemon",
            "-m",
            f"{mode:o}",
            name,
            cwd=source.directory,
        )
    idle = Target(source)
    idle.snapshot("create", "s")
    idle.snapshot("create", "full", "--full")
    idle.clone("s", clone)
    for place in (source, clone):
        assert can_list(place, top.login, ".pvnfs") and not can_list(place, other, ".pvnfs")

    for name in ("s", "full"):
        mount = lab.mount(source)
        run("rmdir", "open", "closed", cwd=mount.path)
        mount.stop()
        idle.snapshot("rollback", name, "--yes")
        assert can_list(source, other, "open") and not can_list(source, other, "closed")
    pvnfs("clone", "flatten", clone.url, *top.login)
    assert can_list(clone, top.login, "closed") and not can_list(clone, other, "closed")
    idle.snapshot("prune", "--keep", "0", "--yes")
    assert sorted(os.listdir(source.directory)) == ["closed", "open"]


def test_an_smb_server_that_takes_no_acl_is_refused(lab):
    source, origin = lab.source("smb", "--share", "nt acl support = no"), lab.source("local")
    for options in ([], ["--full"]):
        assert "does not take an ACL" in Target(source).refusal("create", "s", *options)
    Target(origin).snapshot("create", "s")
    refusal = Target(origin).run("clone", "create", "s", source.url, *source.login, status=1)
    assert "does not take an ACL" in refusal.stderr
    assert not os.listdir(source.directory)
