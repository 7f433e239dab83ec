"""Mixed workloads: those built in, IOMeter's files, and their export to fio."""

import json

import pytest
from harness.programs import pvnfs, run, wait_until

pytestmark = pytest.mark.sanitize

WORKER = """'Worker
\tWorker {}
'Number of outstanding IOs,test connection rate,transactions per connection,use fixed seed
\t3,DISABLED,1,DISABLED,0
'Assigned access specs
\tMail; mixed
\tLog
'End assigned access specs
'End worker
"""
SPECS = """Version 1.1.0
'ACCESS SPECIFICATIONS ====
'Access specification name,default assignment
\tLog,NONE
'size,% of size,% reads,% random,delay,burst,align,reply
\t1536,100,0,0,0,1,0,0
'Access specification name,default assignment
\tMail; mixed,NONE
'size,% of size,% reads,% random,delay,burst,align,reply,later
\t4096,75,100,100,0,1,4096,0,X
\t16384,25,20,40,0,1,8192,0,X
'END access specifications
"""
ICF = SPECS + WORKER.format(1) + WORKER.format(2) + "Version 1.1.0\n"


@pytest.fixture
def icf(lab):
    path = lab.directory() / "site.icf"
    path.write_text(ICF)
    return path


def job(*arguments) -> dict:
    lines = pvnfs("bench", "fio", "--workload", *arguments).stdout.splitlines()
    return dict(line.split("=") for line in lines if "=" in line)


def measure(lab, *arguments):
    """One report, the share of reads and the mean size, over 20,000 requests or more."""
    command = ["bench", "load", "--direct", lab.directory(), "--seconds", "0.1", "--size", "4M"]
    ops = reads = moved = 0
    while ops < 20_000:
        report = json.loads(pvnfs(*command, "--json", "--workload", *arguments).stdout)
        ops, reads = ops + report["ops"], reads + report["reads"]
        moved += report["bytes_per_second"] * report["seconds"]
    return report, reads / ops, moved / ops


# The tolerances are over six standard deviations.
@pytest.mark.parametrize(
    ("name", "reads", "size"), [("fileserver", 0.8, 11_346), ("webserver", 1, 16_051)]
)
def test_iometers_mixes(lab, name, reads, size):
    report, *found = measure(lab, name)
    assert found == [pytest.approx(reads, abs=0.02), pytest.approx(size, rel=0.15)]
    assert report["block_size"] is None


def test_a_file_gives_the_mix_the_workers_and_the_depth(lab, icf):
    report, *found = measure(lab, icf)
    assert found == [pytest.approx(0.8, abs=0.02), pytest.approx(7168, rel=0.04)]
    assert (report["workload"], report["workers"], report["depth"]) == ("Mail; mixed", 2, 3)
    report, *found = measure(lab, icf, "--spec", "log", "--workers", "1")
    assert found == [0, pytest.approx(1536, rel=1e-4)] and report["workers"] == 1


def directions_of_fio(file, count: int) -> set[str]:
    """Runs it again until it has taken `count` of them: a starved run makes few requests."""

    def taken():
        output = run("fio", "--output-format=json", file, cwd=file.parent).stdout
        (result,) = json.loads(output[output.index("{") :])["jobs"]
        found = {direction for direction in ("read", "write") if result[direction]["total_ios"]}
        return len(found) >= count and found

    return wait_until(taken, "fio's requests")


def test_fio_runs_the_exported_job(lab, icf):
    settings = job(icf)
    assert settings["bssplit"] == "4096/94:16384/6,16384/100"
    assert (settings["rwmixread"], settings["percentage_random"]) == ("80", "96,40")
    for workload in icf, "seqwrite", "webserver":
        text = pvnfs("bench", "fio", "--workload", workload, "--size=4M", "--seconds=0.2").stdout
        icf.with_name("job").write_text(text.replace("direct=1", ""))  # old tmpfs lacks it
        expected = {"seqwrite": {"write"}, "webserver": {"read"}}.get(workload, {"read", "write"})
        assert directions_of_fio(icf.with_name("job"), len(expected)) == expected


@pytest.mark.parametrize(
    ("line_end", "encoding"), [("\r\n", "utf-16"), ("  \r\n", "utf-8-sig"), ("\r", "ascii")]
)
def test_as_windows_saves_it(icf, line_end, encoding):
    expected = job(icf)
    icf.write_bytes(ICF.replace("\t", "    ").replace("\n", line_end).encode(encoding))
    assert job(icf) == expected


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("4096,75", "4096,70", ":8: the shares of 'Mail; mixed' total 95"),
        ("4096,75", "4K,75", ":10: '4K' is not a whole number"),
        ("4096,75", "4000,75", ":10: sizes and alignments must be multiples of 512"),
        ("20,40,0", "20,40,5", ":11: delays"),
        ("20,40,0", "120,40,0", ":11: a percentage is over 100"),
        ("\t3,DIS", "\t0,DIS", ":16: outstanding I/Os"),
        ("mixed,NONE", "other,NONE", "defines no access specification 'Mail; mixed'"),
        (SPECS, "", "has no access specification"),
    ],
    ids=range(8),
)
def test_faults_are_named(icf, old, new, complaint):
    icf.write_text(ICF.replace(old, new).replace("\n", "\r\n"))
    assert complaint in pvnfs("bench", "fio", "--workload", icf, status=2).stderr
