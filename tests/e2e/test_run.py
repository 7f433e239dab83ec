"""pvnfs run: the command's words, streams and status, and what happens when things go wrong."""

import fcntl
import os
import pty
import pwd
import random
import select
import shutil
import signal
import struct
import subprocess
import tempfile
import termios
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness.programs import PATIENCE, PVNFS, PVNFSD, pvnfs, run, terminate, wait_until

boots = pytest.mark.guest


@pytest.fixture
def share(lab):
    return lab.directory()


@contextmanager
def waiting_guest(*arguments, **options):
    """A `pvnfs run` whose command has started, and prints a line for each that it reads."""
    command = [PVNFS, "run", *arguments, "--", "sh", "-c", "echo started; cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            assert process.stdout.readline() == b"started\n"
            yield process
        finally:
            terminate(process)


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ([], "give a SOURCE"),
        (["/", "ls"], "put -- before the command"),
        (["/", "--readonly", "ls", "-l"], "put -- before it"),
        (["/", "--socket-path", "elsewhere"], "already has its --socket-path"),
        (["/", "--cpus", "0"], "from 1 to 64"),
        (["/", "--cpus"], "needs a value"),
        (["/", "--memory=1M"], "at least 256M"),
        (["/", "--timeout", "soon"], "seconds"),
        (["/", "--accel", "xen"], "kvm or tcg"),
        (["--readonly", "/"], "follow a SOURCE"),
        (["--attach", "socket"] * 17, "at most 16"),
        (["/", "--no-such-option"], "no-such-option"),
    ],
)
def test_wrong_usage(arguments, complaint):
    result = pvnfs("run", *arguments, status=2)
    assert complaint in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("option", [[], ["--attach"], ["/", "--kernel"]])
def test_a_missing_path_is_named_in_one_line(share, option):
    result = pvnfs("run", *option, share / "missing", "--", "true", status=1)
    (line,) = result.stderr.splitlines()
    assert str(share / "missing") in line


@boots
def test_words_streams_and_status_arrive_unchanged(share):
    words = ["two words", "", "$(reboot) `x` *", "'\"\\", "line\nbreak", "--cpus", "\udcff\x01é"]
    data = random.Random(1).randbytes(3 << 20)
    script = r'printf "%s\0" "$@" >words; tee /dev/stderr | tr a b; echo end; sleep 999 & exit 42'
    command = ["sh", "-c", script, "sh", *words]
    result = pvnfs("run", share, "--", *command, input=data, text=False, status=42)
    assert result.stdout == data.replace(b"a", b"b") + b"end\n"
    assert result.stderr == data
    assert os.fsdecode((share / "words").read_bytes()).split("\0")[:-1] == words


@boots
def test_unread_input_and_death_by_signal(share):
    with open("/dev/zero") as endless:
        pvnfs("run", share, "--", "sh", "-c", "kill -TERM $$", stdin=endless, status=128 + 15)


@boots
def test_unknown_command(share):
    result = pvnfs("run", share, "--", "no-such-program", status=127)
    assert "no-such-program" in result.stderr


@boots
def test_the_daemon_names_a_processor_that_is_too_old(share):
    plain_cpu = ["--accel", "tcg"]
    result = pvnfs("run", share, *plain_cpu, "--", f"/host{PVNFSD}", "--version", status=1)
    assert "lacks SSE4.2" in result.stderr


@boots
def test_options_shape_the_guest_and_reach_the_daemon(share):
    script = """
        uname -r | cut -d. -f1,2
        nproc
        awk '/MemTotal/ { print ($2 > 256 * 1024 && $2 <= 384 * 1024) }' /proc/meminfo
        cat /sys/class/dmi/id/product_serial
        modprobe -a nfs nfsd && grep -cwE 'ext4|nfs|nfsd' /proc/filesystems
        touch /mnt/new /etc/new 2>&1 | grep -c 'Read-only'
    """
    options = ["--kernel", "6.1", "--cpus=3", "--readonly", "--memory", "384M"]
    options += ["--qemu-arg", "-smbios", "--qemu-arg", "type=1,serial=marked"]
    result = pvnfs("run", share, *options, input=script)
    assert result.stdout.split() == ["6.1", "3", "1", "marked", "3", "2"]


@boots
def test_a_panic_is_a_failure_and_shows_the_console(share):
    result = pvnfs("run", share, "--", "sh", "-c", "echo c >/proc/sysrq-trigger", status=1)
    assert "Kernel panic" in result.stderr
    assert result.stderr.endswith("the guest ended before its command did\n")


@boots
def test_qemu_that_cannot_start_is_quoted(share):
    result = pvnfs("run", share, "--qemu-arg", "-no-such-option", "--", "true", status=1)
    assert "-no-such-option: invalid option" in result.stderr


@boots
def test_timeout(share):
    result = pvnfs("run", share, "--timeout", "0.5", "--", "sleep", "999", status=1)
    assert "did not finish within 0.5 seconds" in result.stderr


@boots
def test_a_daemon_that_dies_ends_the_guest(lab, share):
    daemon = lab.daemon(str(share))
    with waiting_guest("--attach", daemon.socket) as process:
        daemon.kill()
        assert process.wait(PATIENCE) == 1
        assert f"{daemon.socket} hung up" in process.stderr.read().decode()


@boots
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGPIPE])
def test_nothing_is_left_behind(lab, share, number):
    scratch = lab.directory()
    with waiting_guest(
        share,
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        started = children(process.pid)
        assert len(started) == 3
        if number == signal.SIGPIPE:
            process.stdout.close()
            os.write(process.stdin.fileno(), b"for nobody\n")
        else:
            process.send_signal(number)
        assert process.wait(PATIENCE) == -number
    wait_until(lambda: not any(map(running, started)), "QEMU and the daemons to end")
    assert not list(scratch.iterdir())


@boots
def test_interactive_shell(lab, share):
    master, slave = pty.openpty()
    lab.callback(os.close, master)
    lab.callback(os.close, slave)
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    settings = termios.tcgetattr(slave)
    process = subprocess.Popen([PVNFS, "run", share], stdin=slave, stdout=slave, stderr=slave)
    lab.callback(terminate, process)

    def type_and_expect(keys, expected):
        os.write(master, keys)
        seen = b""
        while expected not in seen:
            assert select.select([master], [], [], PATIENCE)[0], seen
            seen += os.read(master, 4096)

    type_and_expect(b"", b"# ")
    type_and_expect(b"stty size\r", b"31 97")
    type_and_expect(b"sh -c 'echo $((6 * 7))!; exec sleep 999'\r", b"42!")
    type_and_expect(b"\x03", b"# ")
    os.write(master, b"exit 7\r")
    assert process.wait(PATIENCE) == 7
    assert termios.tcgetattr(slave) == settings


@boots
def test_installed_copy_works_for_a_plain_user_with_an_empty_cache(lab, share):
    home = Path(lab.enter_context(tempfile.TemporaryDirectory(prefix="pvnfs-")))
    nobody = pwd.getpwnam("nobody")
    for directory in (home, share):
        os.chown(directory, nobody.pw_uid, nobody.pw_gid)
    for program in (PVNFS, PVNFSD):
        shutil.copy(program, home)
    run(
        *(home / "pvnfs", "run", share, "--", "sh", "-c", "modprobe overlay && echo hello >file"),
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
        cwd="/",
        user=nobody.pw_uid,
        group=nobody.pw_gid,
        extra_groups=[],
        timeout=3 * PATIENCE,
    )
    assert (share / "file").read_text() == "hello\n"
    assert (share / "file").stat().st_uid == nobody.pw_uid
