"""A real guest at work through migrations, restarts and crashes. Run with -s to see the pauses."""

import random
import time
from contextlib import nullcontext
from pathlib import Path

import pytest
from harness.programs import wait_until
from harness.rival import Rival
from harness.traveller import Traveller, make_clone

pytestmark = pytest.mark.guest

WORK = (Path(__file__).parent / "programs/steady_work.py").read_text()
FIO = (
    "fio --name=load --filename=/mnt/load --rw=randwrite --bs=16k --size=2M --direct=1 "
    "--ioengine=libaio --iodepth=8 --verify=crc32c --verify_backlog=32 --verify_fatal=1 "
    "--verify_state_save=0 --thread --loops=1000000"
)


class Work:
    """fio with verification, and steady_work.py, in the background."""

    def __init__(self, traveller: Traveller):
        self.traveller = traveller
        traveller.run(f"""
            cat >/tmp/work.py <<'END'\n{WORK}END
            {FIO} &>/tmp/fio & echo $! >/tmp/fio.pid
            /usr/bin/python3 -S /tmp/work.py /mnt /tmp/stop &>/tmp/work & echo $! >/tmp/work.pid
            until [[ -s /mnt/log && -s /mnt/load ]]; do sleep 0.1; done
        """)

    def await_progress(self):
        self.traveller.run("""
            before=$(wc -c </mnt/log)
            while (($(wc -c </mnt/log) == before)); do kill -0 $(</tmp/work.pid) || break; done
            kill -0 $(</tmp/work.pid) $(</tmp/fio.pid) || { cat /tmp/work /tmp/fio; exit 1; }
        """)

    def finish(self) -> float:
        """Returns the longest that a step took."""
        self.await_progress()
        work, fio = self.traveller.run("""
            touch /tmp/stop
            kill -INT $(</tmp/fio.pid)
            for job in fio work; do tail --pid $(</tmp/$job.pid) -s 0.1 -f /dev/null; done
            cat /tmp/work /tmp/fio
        """).split("\n", 1)
        assert "err= 0" in fio and len(work.split()) == 2, work + fio
        rounds, longest = work.split()
        assert self.traveller.run("cat /mnt/log").split() == [str(n) for n in range(int(rounds))]
        assert self.traveller.run("ls /mnt").split() == ["latest", "load", "locked", "log"]
        return float(longest)


def start_daemon(lab, url: str, write_back: bool):
    cache = "--cache-dir", lab.directory(), "--cache-size", "256M", "--cache-mode", "write-back"
    return lab.daemon(url, *(cache if write_back else ()))


def rival_unless(clone: bool, lab, url: str):
    """A clone has no other client."""
    return nullcontext() if clone else Rival(lab.daemon(url, "--cache", "never"), "locked")


def upset(daemon, kills: int, restarts: int):
    dice = random.Random(1)
    ways = [daemon.crash] * kills + [daemon.restart] * restarts
    dice.shuffle(ways)
    for way in ways:
        wait_until(lambda: daemon.status()["requests"] > 20, "the guest to be served")
        time.sleep(dice.random() / 10)
        way()


@pytest.mark.parametrize(
    ("kernel", "clone", "migrations", "kills", "restarts"),
    [
        pytest.param("6.12", False, 1, 3, 1, id="a little of each"),
        pytest.param("6.12", False, 10, 0, 0, marks=pytest.mark.long, id="ten migrations"),
        pytest.param("6.1", True, 10, 0, 0, marks=pytest.mark.long, id="ten of a clone"),
        pytest.param("6.12", False, 0, 100, 10, marks=pytest.mark.long, id="hundred kills"),
        pytest.param("6.1", True, 0, 100, 10, marks=pytest.mark.long, id="hundred of a clone"),
    ],
)
def test_a_working_guest_notices_nothing(lab, kernel, clone, migrations, kills, restarts):
    server = lab.nfs_server()
    url = make_clone(server) if clone else server.url()
    daemons = [start_daemon(lab, url, write_back=clone) for _ in range(2)]
    traveller = Traveller(lab, daemons[0], kernel)
    work = Work(traveller)
    with rival_unless(clone, lab, url):
        upset(daemons[0], kills, restarts)
        for number in range(1, migrations + 1):
            report = traveller.migrate(daemons[number % 2])
            assert report["status"] == "completed", report
            print(f"QEMU's downtime: {report['downtime']} ms")
            work.await_progress()
        work.await_progress()
    print(f"the longest step: {work.finish()} s")


@pytest.mark.long
@pytest.mark.parametrize("clone", [False, True], ids=["NFS", "clone"])
def test_a_guest_survives_a_refused_migration_and_a_save_and_restore(lab, nfs_server, clone):
    url = make_clone(nfs_server) if clone else nfs_server.url()
    first = start_daemon(lab, url, write_back=clone)
    traveller = Traveller(lab, first, "6.1")
    work = Work(traveller)
    with rival_unless(clone, lab, url):
        assert traveller.migrate(lab.daemon(lab.source("nfs4.2")))["status"] == "failed"
        work.await_progress()
        traveller.restore(traveller.save(), first)
        work.await_progress()
        saved = traveller.save()
        first.stop()
        traveller.restore(saved, start_daemon(lab, url, write_back=clone))
        work.await_progress()
    work.finish()
