"""Snapshots under a real guest."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from harness.programs import wait_until
from harness.snapshots import Target, live_tree

# Money moves between accounts, and each move is counted.
START_LOAD = """
cd /mnt
sqlite3 bank.db '
    create table accounts(id integer primary key, money, padding); create table moves(amount);
    insert into accounts select value, 100, randomblob(2000) from generate_series(1, 300);'
for ((n = 1; ; n++)); do
    echo "begin; insert into moves values ($n);
        update accounts set money = money - $n, padding = randomblob(2000) where id = $n % 150 + 1;
        update accounts set money = money + $n where id = $RANDOM % 150 + 151; commit;"
done | sqlite3 -bail bank.db >/tmp/load 2>&1 &
echo $!
"""
CHECK = "pragma integrity_check; select sum(money) from accounts;"

BUILD_TREE = """
cd /mnt
cp -a /usr/share/common-licenses licenses
mkdir -p a/b empty; echo one >a/b/f; ln a/b/f link; mkfifo pipe; truncate -s 5M sparse
chown 12:34 a/b/f; chmod 2750 a
"""
DESCRIBE = """
cd /mnt
find . -mindepth 1 ! -type l -printf '%p %M %U:%G %n %T@\\n' -o -printf '%p %l\\n' | sort
find . -type f -exec md5sum {} + | sort
"""


@pytest.fixture(scope="module")
def machine_on_nfs(module_lab):
    source = module_lab.source("nfs4.2")
    daemon = module_lab.daemon(source)
    return source, Target(daemon), module_lab.guest(daemon), daemon


def moves_in(lab, snapshot) -> int:
    """Opens a copy, since SQLite may have a transaction to undo, as after a power cut."""
    copy = shutil.copytree(snapshot, lab.directory() / "copy")
    with closing(sqlite3.connect(copy / "bank.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select sum(money) from accounts").fetchone() == (30000,)
        return database.execute("select count(*) from moves").fetchone()[0]


@pytest.mark.guest
def test_snapshots_of_a_running_database(lab, machine_on_nfs):
    source, share, guest, daemon = machine_on_nfs
    load = int(guest.run(START_LOAD).stdout)
    names = [f"running{number}" for number in range(5)]
    for name in names:
        goal = daemon.status()["write_bytes"] + 200_000
        wait_until(lambda goal=goal: daemon.status()["write_bytes"] > goal, "more commits")
        share.snapshot("create", name)

    mount = lab.mount(source, "--readonly")
    moves = [moves_in(lab, mount.path / ".snapshots" / name) for name in names]
    assert moves == sorted(set(moves)) and moves[0]
    in_guest = f"cp /mnt/.snapshots/{names[2]}/bank.db* /tmp; sqlite3 /tmp/bank.db '{CHECK}'"
    assert guest.run(in_guest).stdout == "ok\n30000\n"
    guest.run(f"kill {load}; while grep -qs . /proc/{load}/cmdline; do sleep 0.1; done")
    assert guest.run("cat /tmp/load").stdout == ""


@pytest.mark.guest
def test_remove_everything_and_roll_back(machine_on_nfs):
    source, share, guest, _ = machine_on_nfs
    guest.run(BUILD_TREE)
    in_guest, on_server = guest.run(DESCRIBE).stdout, live_tree(source.directory)
    share.snapshot("create", "whole")
    assert guest.run("rm -rf /mnt/* /mnt/.[!.]*; ls -A /mnt").stdout == ""
    assert not live_tree(source.directory)
    assert "mounted" in share.refusal("rollback", "whole", "--yes")

    tag = guest.run("findmnt -no SOURCE /mnt; umount /mnt").stdout.strip()
    assert "D a/b/f\n" in share.snapshot("rollback", "whole", "--yes").stdout
    guest.run(f"mount -t virtiofs {tag} /mnt")
    assert guest.run(DESCRIBE).stdout == in_guest and live_tree(source.directory) == on_server
