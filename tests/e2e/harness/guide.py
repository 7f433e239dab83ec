"""The recipes in docs/, so that tests run them as they are written."""

import os
import re

from .programs import BUILD, PATIENCE, TOP, run


def recipe(page: str, mark: str) -> str:
    """The one fenced block of the page that contains `mark`."""
    blocks = re.findall(r"(?ms)^ *```\w+\n(.*?)^ *```$", (TOP / "docs" / page).read_text())
    [block] = [block for block in blocks if mark in block]
    return block


class Site:
    """A NAS and a host's service, which stand in for the names and paths in recipes."""

    def __init__(self, lab, server, service):
        self.service, self.mount_point = service, lab.directory()
        self.work = service.control.parent
        self.places = {
            "nfs://filer/vol": f"nfs://127.0.0.1:{server.port}/export",
            "/run/pvnfs": self.work,
            "/var/lib/libvirt/boot": self.work,
            "/mnt": self.mount_point,
            "kvm": "root",
        }
        lab.callback(run, "umount", "--lazy", self.mount_point, status=None)

    def adapt(self, text: str) -> str:
        names = "|".join(self.places).replace("kvm", r"\bkvm\b")  # not in a random folder's name
        return re.sub(names, lambda found: str(self.places[found[0]]), text)

    def paste(self, script: str, status=0, timeout=PATIENCE):
        """Into a shell that stops at the first failure."""
        environment = {
            "PATH": f"{self.work}:{BUILD}:/usr/sbin:/usr/bin",
            "PVNFS_CONTROL": str(self.service.control),
            "SHELL": "/bin/bash",
            "HOME": os.environ["HOME"],
        }
        options = {"env": environment, "cwd": self.work, "status": status, "timeout": timeout}
        return run("bash", "-e", input=self.adapt(script), **options)

    def configure(self, name: str, text: str):
        """Adds a file to conf.d, and reloads."""
        (self.work / "conf.d").mkdir(exist_ok=True)
        (self.work / f"conf.d/{name}.conf").write_text(self.adapt(text))
        self.paste("pvnfsd --config pvnfs.conf --check-config && pvnfs restart")
        self.service.wait_until_ready()

    def stand_in(self, program: str, script: str):
        (self.work / program).write_text(f"#!/bin/sh -e\n{script}\n")
        (self.work / program).chmod(0o755)
