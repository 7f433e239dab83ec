"""scripts/nfs-server, on which the other tests rely, as libnfs's own tools see it."""

import pytest
from harness.programs import PVNFS, SCRIPTS, run


def libnfs_url(server, version, name):
    ports = f"nfsport={server.port}&mountport={server.mount_port}"
    return f"nfs://127.0.0.1/export/{name}?version={version}&{ports}"


@pytest.mark.parametrize("version", [3, 4])
def test_restart_keeps_the_ports(nfs_server, version):
    (nfs_server.directory / "file").write_text("contents")
    url, pid = libnfs_url(nfs_server, version, "file"), nfs_server.pid
    nfs_server.restart()
    assert nfs_server.pid != pid
    assert run("nfs-cat", url).stdout == "contents"


def test_no_port_is_handed_out_twice_before_its_server_listens():
    script = '. "$0"; ss() { :; }; for _ in {1..400}; do free_port; done'
    assert len(set(run("bash", "-c", script, SCRIPTS / "lib.sh").stdout.split())) == 400


def test_root_squash(lab):
    server = lab.nfs_server("--root-squash")
    server.directory.chmod(0o777)
    run("nfs-cp", __file__, libnfs_url(server, 3, "copy"))
    assert (server.directory / "copy").stat().st_uid != 0


def test_own_network_serves_clients_that_take_no_port(lab):
    directory = lab.directory()
    create = ["qemu-img", "create", "-f", "raw", "nfs://127.0.0.1/export/disk", "1M"]
    run(SCRIPTS / "nfs-server", "--own-network", directory, "--", *create)
    assert (directory / "disk").stat().st_size == 1 << 20


def test_an_export_that_ganesha_rejects_is_an_error(lab):
    options = ["--export-option", "Anonymous_Uid = nonsense"]
    result = run(SCRIPTS / "nfs-server", *options, lab.directory(), "--", "true", status=1)
    assert "cannot export" in result.stderr


@pytest.mark.parametrize("addresses", ["192.0.2.9/32", "192.0.2.9/32 fd00::9/128"])
def test_only_loopback_clients_are_served(lab, addresses):
    """In a network namespace that stands for a machine with these addresses."""
    script = f"""
        ip link set lo up
        for address in {addresses}; do ip address add $address dev lo || true; done
        exec "$@"
    """
    ask = """
        for host in 127.0.0.1 192.0.2.9; do for version in 3 4; do
            "$0" check "nfs://$host:$NFS_PORT/export?version=$version&mountport=$NFS_MOUNT_PORT" >&2
            printf %s $?
        done; done
    """
    server = [SCRIPTS / "nfs-server", lab.directory(), "--", "sh", "-c", ask, PVNFS]
    assert run("unshare", "--net", "sh", "-c", script, "sh", *server).stdout == "0011"
