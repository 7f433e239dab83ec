"""Logging in to an SMB server, signing and encryption, and the one line that explains a refusal."""

import json
import socket
import threading

import pytest
from harness.fuse import ROOT
from harness.programs import PVNFSD, pvnfs, run

SECRET = b"plain for all to see " * 20
SIGNED = 8


@pytest.fixture(scope="module")
def server(module_lab):
    return module_lab.smb_server()


def findings(*arguments) -> dict:
    return json.loads(pvnfs("check", *arguments, "--json").stdout)


def refusal(lab, *arguments, status=1) -> str:
    """The one line that pvnfs check and pvnfsd both give."""
    check = pvnfs("check", *arguments, "--json", status=status)
    socket_path = lab.directory() / "fs.sock"
    daemon = run(PVNFSD, "--socket-path", socket_path, "--shared-dir", *arguments, status=None)
    (line,) = check.stderr.splitlines()
    assert daemon.returncode in (1, 2) and len(daemon.stderr.splitlines()) == 1
    assert json.loads(check.stdout)["error"] in daemon.stderr
    assert "hunter2" not in check.stdout + check.stderr + daemon.stderr
    return line


def credentials(lab, content: str) -> tuple[str, str]:
    path = lab.directory() / "credentials"
    path.touch(0o600)
    path.write_text(content)
    return "--credentials", str(path)


def test_check_describes_a_share_and_writes_nothing(server):
    before = server.directory.stat()
    found = findings(server.url(), *server.login)
    assert found["protocol"] == "SMB 3.1.1" and found["writable"] and found["locks"]
    assert not (found["guest"] or found["signed"] or found["encrypted"] or found["xattrs"])
    assert server.directory.stat() == before
    text = pvnfs("check", f"//127.0.0.1:{server.port}/share", *server.login, "--seal").stdout
    assert "encrypted" in text and server.password not in text


def test_a_path_below_the_share_and_a_user_in_the_url(lab, server):
    (server.directory / "a b" / "c").mkdir(parents=True)
    login = credentials(lab, f"username=nobody\npassword={server.password}\n")
    url = f"smb://WORKGROUP;root@127.0.0.1:{server.port}/share/a%20b/c"
    fs = lab.virtiofs(lab.daemon(url, *login))
    fs.create(fs.mkdir(ROOT, "d").node, "f")
    assert (server.directory / "a b/c/d/f").exists()


@pytest.mark.parametrize(
    ("form", "encoding"),
    [
        ("username=root\r\npassword={}\r\n", "utf-8-sig"),
        ("username=root\r\npassword={}\r\n", "utf-16"),
        ("# the filer\n\n  User = 'root'\n  Password = {}\n  Domain = WORKGROUP", "utf-8"),
        ("user=WORKGROUP\\root%{}\n", "utf-8"),
    ],
    ids=["notepad", "powershell", "smbclient", "one-line"],
)
def test_credentials_as_people_save_them(lab, server, form, encoding):
    path = lab.directory() / "credentials"
    path.write_bytes(form.format(server.password).encode(encoding))
    assert findings(server.url(), "--credentials", path)["writable"]


def test_a_guest_needs_no_file(lab):
    server = lab.smb_server("--guest")
    found = findings(server.url())
    assert found["guest"] and not found["writable"]
    server.directory.chmod(0o777)
    lab.virtiofs(lab.daemon(server.url())).mkdir(ROOT, "d")
    assert (server.directory / "d").owner() == "nobody"
    assert "guest" in refusal(lab, server.url(), *credentials(lab, "user=typo\npass=hunter2"))


def test_refusals_name_the_cause(lab, server):
    wrong = credentials(lab, "username=root\npassword=hunter2\n")
    quoted = credentials(lab, 'username=root\npassword="hunter2"\n')
    for arguments, cause in [
        ((server.url(), *wrong), "wrong password"),
        ((server.url(), *quoted), "a space or a quote"),
        ((server.url(), *credentials(lab, "user=root\npass=hunter2 # new\n")), "line of its own"),
        ((server.url(), *credentials(lab, "password=hunter2\n")), "add username=NAME"),
        ((server.url(),), "--credentials FILE"),
        ((server.url("/nothing"), *server.login), "no share named 'nothing'"),
        ((server.url("/IPC$"), *server.login), "not one that holds files"),
        ((server.url("/share/nothing"), *server.login), "check the path"),
        ((server.url(), *credentials(lab, "user=root\nhunter2\n")), "line 2 has no '='"),
        ((server.url(), "--credentials", "root%hunter2"), "name of a file"),
    ]:
        assert cause in refusal(lab, *arguments)
    for malformed, cause in [
        (f"smb://root:hunter2@127.0.0.1:{server.port}/share", "seems to hold a password"),
        (server.url(""), "the share is missing"),
    ]:
        assert cause in refusal(lab, malformed, status=2)


def test_a_server_with_only_smb1(lab):
    limits = ["--global", "server min protocol = NT1", "--global", "server max protocol = NT1"]
    server = lab.smb_server(*limits)
    assert "offers only SMB1" in refusal(lab, server.url(), *server.login)


def test_a_port_with_no_smb_server(lab):
    def answer_rudely():
        for _ in range(4):  # two connections from each of two programs
            with listener.accept()[0] as connection:
                connection.sendall(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    listener = lab.enter_context(socket.socket())
    listener.bind(("127.0.0.1", 0))
    url = f"smb://127.0.0.1:{listener.getsockname()[1]}/share"
    assert "SMB server is running" in refusal(lab, url)
    listener.listen()
    threading.Thread(target=answer_rudely, daemon=True).start()
    assert "does not answer as an SMB 2 or 3 server" in refusal(lab, url)


@pytest.mark.parametrize(
    ("setting", "options", "protocol", "protection"),
    [
        (("--global", "server max protocol = SMB2_02"), ("--sign",), "SMB 2.0.2", "signed"),
        (("--global", "server max protocol = SMB2_10"), (), "SMB 2.1", None),
        (("--global", "server max protocol = SMB3_00"), ("--seal",), "SMB 3.0", "encrypted"),
        (("--global", "server signing = mandatory"), (), "SMB 3.1.1", "signed"),
        (("--global", "server smb encrypt = required"), ("--sign",), "SMB 3.1.1", "encrypted"),
        (("--share", "server smb encrypt = required"), (), "SMB 3.1.1", "encrypted"),
    ],
    ids=["2.0-signed", "2.1", "3.0-sealed", "must-sign", "must-seal", "share-must-seal"],
)
@pytest.mark.sanitize
def test_dialects_and_protection(lab, setting, options, protocol, protection):
    share = lab.faulty_smb_share(*options, server=setting)
    found = findings(share.proxy.server.url(), *share.proxy.server.login, *options)
    assert found["protocol"] == protocol
    assert (found["signed"], found["encrypted"]) == (bool(protection), protection == "encrypted")

    data = SECRET * 2000
    file = share.fs.create(ROOT, "a")
    assert share.fs.write(file, data) == len(data)
    share.proxy.cut()
    assert share.fs.read(file, len(data) + 1) == data == (share.directory / "a").read_bytes()
    assert share.fs.readlink(share.fs.symlink(ROOT, "link", "a").node) == "a"
    assert (SECRET in share.proxy.seen) == (protection != "encrypted")


def test_encryption_is_never_dropped_quietly(lab):
    old = lab.smb_server("--global", "server max protocol = SMB2_10")
    assert "does not offer SMB 3" in refusal(lab, old.url(), *old.login, "--seal")
    plain = lab.smb_server("--global", "server smb encrypt = off")
    assert "encryption" in refusal(lab, plain.url(), *plain.login, "--seal")


@pytest.mark.parametrize("clear_flag", [False, True], ids=["wrong-signature", "no-signature"])
def test_a_damaged_reply_is_not_believed(lab, clear_flag):
    def damage(frame: bytes) -> bytes:
        if SECRET not in frame:
            return frame
        share.proxy.edit_reply = None
        flags = frame[16] & ~SIGNED if clear_flag else frame[16]
        return frame[:16] + bytes([flags]) + frame[17:].replace(b"plain", b"wrong")

    share = lab.faulty_smb_share("--sign")
    (share.directory / "a").write_bytes(SECRET)
    share.proxy.edit_reply = damage
    assert share.fs.read(share.fs.open_path("a"), 4096) == SECRET
    assert "sign" in share.daemon.log() and not share.proxy.edit_reply
