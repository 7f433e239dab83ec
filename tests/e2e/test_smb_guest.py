"""Ordinary work in a real guest on an SMB share, checked against the server's own files."""

import sqlite3

import pytest
from harness.programs import run

WORK = """
cd /mnt
fio --name=verify --rw=randwrite --bsrange=512-64k --size=4M --fsync=32 --verify=crc32c \\
    --verify_fatal=1 --verify_state_save=0 --name=direct --rw=randwrite --bs=8k --size=2M \\
    --direct=1 --ioengine=libaio --iodepth=8 --verify=crc32c --verify_state_save=0 >/dev/null
git clone -q origin clone
test -L clone/link
test "$(cat clone/link)" = text
test -z "$(git -C clone status --porcelain)"
for mode in delete wal; do
    sqlite3 $mode.db "pragma journal_mode=$mode; create table t(writer)" >/dev/null
    for writer in 1 2; do
        yes "insert into t values($writer);" | head -n 15 |
            sqlite3 -bail -cmd '.timeout 60000' $mode.db &
    done
    wait
done
"""


@pytest.mark.guest
def test_fio_git_and_sqlite(lab):
    server = lab.smb_server()
    origin = server.directory / "origin"
    (origin / "folder").mkdir(parents=True)
    (origin / "folder" / "what?: a name.").write_text("text")
    (origin / "link").symlink_to("folder/what?: a name.")
    git = ["git", "-C", origin, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for arguments in ["init"], ["add", "."], ["commit", "-m", "Begin"]:
        run(*git, *arguments)

    lab.guest(lab.daemon(server.url(), *server.login)).run(WORK)
    run("git", "-C", server.directory / "clone", "fsck", "--strict")
    for mode in "delete", "wal":
        database = sqlite3.connect(server.directory / f"{mode}.db")
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*), sum(writer) from t").fetchall() == [(30, 45)]
        database.close()
