"""`pvnfs clone`, seen through host mounts and on the server's side."""

import hashlib
import json
import os
import shutil

import pytest
from harness.cache import MIB, cache, cache_options, read_file
from harness.programs import PATIENCE, pvnfs, shell
from harness.snapshots import Target, bytes_used, part_of
from harness.trees import describe_tree

BUILD_TREE = "mkdir -p a/b; seq 400000 >a/b/big; echo one >a/f; ln a/f link; ln -s a/f symlink"
CHANGE_TREE = """
    mv a/b moved; echo two >>link; echo new >fresh; rm symlink
    echo X | dd of=moved/big bs=1 seek=70000 conv=notrunc status=none
"""
NFS3ERR_NOTSUPP = 10004
AS_SYMLINK = f"XSym\n0001\n{hashlib.md5(b't').hexdigest()}\nt\n"  # with padding, as SMB keeps one


def contents(top) -> dict:
    return {name: (f["contents"], f["names"]) for name, f in describe_tree(top).items()}


def test_a_local_origin_that_the_sandbox_bars_is_named_with_the_cure(lab):
    origin, clone = lab.source("local"), part_of(lab.source("nfs4.2"), "clone", make=False)
    (origin.directory / "file").write_text("base")
    Target(origin).snapshot("create", "base")
    Target(origin).clone("base", clone)

    refused = lab.daemon(clone, ready=False)
    assert refused.process.wait(PATIENCE) == 1
    assert f"{origin.directory} is out of reach" in refused.log()
    assert "--allow-path" in refused.log()
    daemon = lab.daemon(clone, "--allow-path", origin.directory)
    assert read_file(lab.virtiofs(daemon), "file") == b"base"


@pytest.mark.parametrize("kind", ["nfs4.2", "smb", "local"])
@pytest.mark.sanitize
def test_from_create_to_flatten(lab, kind):
    top = lab.source(kind)
    origin, clone, second = (part_of(top, name, name == "a") for name in "abc")
    original = lab.mount(origin, "--cache", "never")
    share = Target(original)
    shell(BUILD_TREE, original.path)
    base = describe_tree(original.path)
    share.snapshot("create", "base")
    share.clone("base", clone)
    assert share.report("list", command="clone")["clones"] == [
        {"source": clone.url, "snapshot": "base"}
    ]

    mount = lab.mount(clone, "--cache", "never")
    shell("echo changed >a/f; mv a z; truncate -s 5 z/b/big; rm link", original.path)
    assert describe_tree(mount.path) == base
    shell(CHANGE_TREE, mount.path)
    changed = contents(mount.path)
    assert (mount.path / "a/f").read_text() == "one\ntwo\n"
    assert os.listdir(clone.directory) == [".pvnfs"] and bytes_used(clone.directory) < MIB
    assert describe_tree(original.path / ".snapshots/base") == base
    assert clone.url in share.refusal("delete", "base", "--yes")
    assert share.report("prune", "--keep", "0", "--yes")["deleted"] == []

    Target(mount).snapshot("create", "middle")
    Target(mount).clone("middle", second)
    shell("rm -r moved", mount.path)
    grandchild = lab.mount(second)
    assert contents(grandchild.path) == changed
    for command in ("flatten", "delete"):
        busy = pvnfs("clone", command, second.url, *top.login, "--yes", status=1)
        assert "held by share" in busy.stderr
    grandchild.stop()
    mount.stop()

    assert second.url in pvnfs("clone", "delete", clone.url, *top.login, "--yes", status=1).stderr
    pvnfs("clone", "flatten", second.url, *top.login)
    pvnfs("clone", "delete", clone.url, *top.login, "--yes")
    share.snapshot("delete", "base", "--yes")
    assert not list(clone.directory.iterdir()) and contents(second.directory) == changed


def origin_with_snapshot(top, data=b"data"):
    origin = part_of(top, "origin")
    (origin.directory / "f").write_bytes(data)
    Target(origin).snapshot("create", "base")
    return origin


def test_clones_share_their_base_in_the_cache(lab):
    top, data = lab.source("nfs4.2"), os.urandom(2 * MIB)
    origin = origin_with_snapshot(top, data)
    clones = {name: part_of(top, name) for name in ("one", "two")}
    for clone in clones.values():
        Target(origin).clone("base", clone)
    urls = {name: clone.url for name, clone in clones.items()}
    service = lab.service(urls, f"cache-dir = {lab.directory()}", "cache-size = 64M")
    pvnfs("cache", "warm", "one", "/f", "--control", service.control)
    one, two = (lab.virtiofs(service.socket_of(name)) for name in clones)

    assert read_file(two, "f") == data
    assert cache(service, "status")["shares"][1]["nas"]["read_bytes"] < MIB / 4

    file = one.open_path("f")
    one.write(file, b"changed")
    one.close_file(file)
    assert read_file(one, "f") == b"changed" + data[7:] and read_file(two, "f") == data


def test_write_back_in_a_clone(lab):
    top = lab.source("nfs3")
    clone = part_of(top, "clone")
    Target(origin_with_snapshot(top)).clone("base", clone)
    mount = lab.mount(clone, *cache_options(lab, "64M", "--cache-mode", "write-back"))
    shell("cat f; printf D | dd of=f conv=notrunc,fsync; echo ! >>f; cp f g", mount.path)
    assert (mount.path / "g").read_text() == "Data!\n"
    mount.stop()
    pvnfs("clone", "flatten", clone.url)
    assert (clone.directory / "f").read_text() == "Data!\n"


def test_a_clone_on_another_kind_of_source(lab):
    origin, clone = origin_with_snapshot(lab.source("nfs4.2")), lab.source("local")
    Target(origin).clone("base", clone)
    assert read_file(lab.virtiofs(lab.daemon(clone)), "f") == b"data"


def test_clones_of_clones_to_the_limit(lab):
    top = lab.source("local")
    source = origin_with_snapshot(top)
    for depth in range(16):
        clone = part_of(top, str(depth))
        Target(source).clone("base", clone)
        source = clone
        Target(source).snapshot("create", "base")
    refusal = Target(source).run("clone", "create", "base", f"{top.url}/16", status=1)
    assert "16 deep" in refusal.stderr
    mount = lab.mount(source)
    shell("printf D | dd of=f conv=notrunc; mv f g", mount.path)
    assert (mount.path / "g").read_text() == "Data"
    assert (mount.path / ".snapshots/base/f").read_text() == "data"


def test_places_that_cannot_take_a_clone(lab):
    top = lab.source("local")
    origin, used = origin_with_snapshot(top), part_of(top, "used")
    (used.directory / "file").touch()
    for complaint, snapshot, place in [
        ("new or empty", "base", used.url),
        ("inside its origin", "base", f"{top.url}/./origin/within"),
        ("no snapshot 'other'", "other", f"{top.url}/new"),
    ]:
        [line] = (
            Target(origin).run("clone", "create", snapshot, place, status=1).stderr.splitlines()
        )
        assert complaint in line
    assert sorted(os.listdir(top.directory)) == ["origin", "used"]
    assert "not a clone" in pvnfs("clone", "delete", origin.url, "--yes", status=1).stderr


@pytest.mark.sanitize
def test_a_dry_run_or_a_question_comes_only_for_what_can_be_done(lab):
    top = lab.source("local")
    origin, clone = origin_with_snapshot(top), part_of(top, "clone")
    Target(origin).clone("base", clone)
    Target(clone).snapshot("create", "own")
    Target(clone).snapshot("create", "spare")
    leaf = part_of(top, "leaf")
    Target(clone).clone("own", leaf)
    before = contents(top.directory)

    for complaint, *words in [
        ("not a clone", "clone", "delete", origin.url),
        ("flatten that clone first", "clone", "delete", clone.url),
        ("a clone needs this snapshot", "snapshot", "delete", origin.url, "base"),
        ("give its source", "clone", "delete", "web1"),
        ("give its source", "takeover", "web1"),
    ]:
        for more in ((), ("--dry-run",)):
            [line] = pvnfs(*words, *more, status=1, input="y\n").stderr.splitlines()
            assert complaint in line
    for words in [
        ("snapshot", "create", origin.url, "new"),
        ("clone", "create", origin.url, "base", f"{top.url}/new"),
        ("clone", "flatten", leaf.url),
    ]:
        assert "has no --dry-run" in pvnfs(*words, "--dry-run", status=2).stderr
    for subject, *words in [
        ({"source": leaf.url}, "clone", "delete", leaf.url),
        ({"source": leaf.url}, "clone", "delete", leaf.url, "--origin", clone.url),
        ({"source": leaf.url}, "takeover", leaf.url),
        ({"deleted": ["spare"]}, "snapshot", "delete", clone.url, "spare"),
        ({"deleted": ["spare"]}, "snapshot", "prune", clone.url, "--keep", "0"),
    ]:
        report = json.loads(pvnfs(*words, "--dry-run", "--json").stdout)
        assert report == {"schema": 1, "dry_run": True, **subject}
    assert contents(top.directory) == before

    assert pvnfs("clone", "delete", leaf.url, input="y\n").stderr.endswith("[y/N] ")
    assert os.listdir(leaf.directory) == []


def test_a_second_share_of_a_clone_says_that_it_stands_by(lab):
    top = lab.source("nfs4.2")
    origin, clone = origin_with_snapshot(top), part_of(top, "clone")
    Target(origin).clone("base", clone)
    service = lab.service({})

    def add(name) -> str:
        socket = "--socket-path", service.socket_of(name)
        return pvnfs("share", "add", name, clone.url, *socket, "--control", service.control).stderr

    assert add("first") == ""
    warning = add("second")
    assert "share second stands by" in warning and "held by share first" in warning
    metrics = pvnfs("metrics", "--control", service.control).stdout.splitlines()
    assert 'pvnfs_share_standby{share="first"} 0' in metrics
    assert 'pvnfs_share_standby{share="second"} 1' in metrics


def test_a_clone_that_was_removed_by_hand(lab):
    top = lab.source("local")
    origin, clone = origin_with_snapshot(top), part_of(top, "clone")
    Target(origin).clone("base", clone)
    shutil.rmtree(clone.directory)
    pvnfs("clone", "delete", clone.url, "--origin", origin.url, "--yes")
    Target(origin).snapshot("delete", "base", "--yes")
    assert os.listdir(origin.directory) == ["f"]


def clone_on_smb(lab):
    origin = origin_with_snapshot(lab.source("nfs4.2"))
    clone = part_of(lab.source("smb"), "clone", False)
    Target(origin).run("clone", "create", "base", clone.url, *clone.login)
    return clone


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("mkfifo pipe", "pipe: the source cannot hold a pipe"),
        ("echo 1 >name; echo 2 >NAME", "differ only in case"),
        ("mkdir dir DIR", "differ only in case"),
        ("echo 1 >name; ln f NAME", "differ only in case"),
        ("echo 1 >NAME; ln f name", "differ only in case"),
        ("touch 'back\\slash'", "cannot hold this name"),
        ("mkdir d; touch d/aux.c", "d/aux.c: the source lists this name as another"),
        ("touch 'a\uf022b'", "lists this name as another"),
        (f"printf %-1067s '{AS_SYMLINK}' >x", "would take this file for a symlink"),
    ],
)
def test_flatten_refuses_what_smb_cannot_hold(lab, script, cause):
    clone = clone_on_smb(lab)
    mount = lab.mount(clone)
    shell(script, mount.path)
    before = describe_tree(mount.path)
    mount.stop()
    assert cause in pvnfs("clone", "flatten", clone.url, *clone.login, status=1).stderr
    assert describe_tree(lab.mount(clone).path) == before


@pytest.mark.parametrize("change", ["chmod 600 f", "chown 7 f"])
def test_no_copy_on_smb_drops_a_mode_or_owner_quietly(lab, change):
    clone = clone_on_smb(lab)
    mount = lab.mount(clone)
    shell("chmod 755 . f", mount.path)
    Target(mount).snapshot("create", "alike", "--full")
    Target(mount).snapshot("delete", "alike", "--yes")
    shell(change, mount.path)
    assert "f: a plain file on this source cannot" in Target(mount).refusal("create", "s", "--full")
    assert Target(mount).report("list")["snapshots"] == []
    mount.stop()
    assert "of 1 of the clone's files" in pvnfs("clone", "flatten", clone.url, *clone.login).stderr


def test_flatten_refuses_to_drop_an_extended_attribute(lab):
    origin, clone = lab.source("local"), part_of(lab.source("nfs3"), "clone", False)
    (origin.directory / "f").touch()
    os.setxattr(origin.directory / "f", "user.a", b"1")
    Target(origin).snapshot("create", "base")
    Target(origin).clone("base", clone)
    refusal = pvnfs("clone", "flatten", clone.url, status=1).stderr
    assert "f: the source cannot hold its extended attributes" in refusal


def test_no_copy_drops_a_hard_link_quietly(lab):
    origin, proxy = lab.source("local"), lab.proxy(lab.nfs_server())
    shell("echo data >f; ln f g", origin.directory)
    clone = proxy.url("3", "/export/clone")
    Target(origin).snapshot("create", "base")
    Target(origin).run("clone", "create", "base", clone)
    proxy.refuse(NFS3ERR_NOTSUPP, "LINK", times=1000)
    refusal = pvnfs("snapshot", "create", clone, "s", "--full", status=1).stderr
    assert "g: the source cannot make this hard link" in refusal
    assert "of 1 of the clone's files" in pvnfs("clone", "flatten", clone).stderr
    assert (proxy.server.directory / "clone/g").read_text() == "data\n"


def test_an_smb_origin_replaces_a_file_that_its_clone_has_open(lab):
    top = lab.source("smb")
    origin, clone = part_of(top, "origin"), part_of(top, "clone", False)
    original = lab.mount(origin, "--cache", "never")
    shell("mkdir dir; echo old >dir/f", original.path)
    Target(original).snapshot("create", "base")
    Target(original).clone("base", clone)
    with (lab.mount(clone, "--cache", "never").path / "dir/f").open("rb", buffering=0) as held:
        assert held.read(2) == b"ol"
        shell("rm dir/f; echo new >dir/f; rm -r dir", original.path)
        assert held.read() == b"d\n"
