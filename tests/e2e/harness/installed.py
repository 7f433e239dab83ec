"""pvnfs as it is installed, away from the checkout."""

import json
import os
import subprocess
from pathlib import Path

from .programs import PATIENCE, run, terminate, wait_until


def do_the_main_job(lab, prefix: Path, with_guest=True):
    """Serves an NFS export, with nothing but `prefix` to find the programs by."""
    server, directory = lab.nfs_server(), lab.directory()
    environment = {key: os.environ[key] for key in os.environ if not key.startswith("PVNFS_")}
    options = {"env": environment | {"PATH": f"{prefix}/bin:/usr/bin:/usr/sbin"}, "cwd": directory}

    assert "--quick" in run("pvnfs", "bench", "compare", "--help", **options).stdout
    if with_guest:
        run(
            "pvnfs",
            "run",
            server.url(),
            "--",
            "tee",
            "hello",
            input="hi\n",
            timeout=3 * PATIENCE,
            **options,
        )
        assert (server.directory / "hello").read_text() == "hi\n"
        return
    serve = ["pvnfsd", "--socket-path", "s", "--shared-dir", server.url()]
    lab.callback(terminate, subprocess.Popen(serve, **options))
    wait_until((directory / "s").exists, "the socket")
    load = ["pvnfs", "bench", "load", "--socket-path", "s", "--seconds", "0.2", "--size", "1M"]
    report = json.loads(run(*load, "--json", **options).stdout)
    assert report["ops"] > 0 and report["errors"] == 0
