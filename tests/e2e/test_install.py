"""What `meson install` puts in place. test_debian.py has the slower ways to install."""

import json
import os
import re

import pytest
from harness.installed import do_the_main_job
from harness.programs import BUILD, SCRIPTS, TOP, run


@pytest.fixture(scope="module")
def prefix(module_lab):
    stage = module_lab.directory()
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", stage)
    return next(stage.rglob("bin/pvnfsd")).parents[1]


def test_the_installed_programs_serve_a_share(lab, prefix):
    do_the_main_job(lab, prefix, with_guest=False)


def test_the_descriptor_comes_after_virtiofsds(prefix):
    (descriptor,) = (prefix / "share/qemu/vhost-user").iterdir()
    described = json.loads(descriptor.read_text())
    assert descriptor.name > "50-virtiofsd.json" and descriptor.name > "50-qemu-virtiofsd.json"
    assert described["type"] == "fs" and str(prefix / "bin/pvnfsd").endswith(described["binary"])


def test_the_example_configuration_is_valid_with_and_without_its_settings(lab, prefix):
    example, copy = prefix / "share/doc/pvnfs/examples/pvnfs.conf", lab.directory() / "pvnfs.conf"
    check = [prefix / "bin/pvnfsd", "--check-config", "--config"]
    assert run(*check, example).stdout == ""
    copy.write_text(re.sub(r"(?m)^#(?=\S)", "", example.read_text()).replace("= kvm", "= root"))
    assert run(*check, copy).stdout.startswith("pg1: ")


def test_the_package_asks_for_every_library_that_the_build_does():
    def libraries(text: str) -> set[str]:
        return set(re.findall(r"lib[\w.-]+-dev\b", text))

    needed = libraries((SCRIPTS / "install-deps").read_text().partition("demo=(")[0])
    listed = libraries((TOP / "debian/control").read_text())
    assert needed - listed == {"libc6-dev", "libcmocka-dev"}


def test_completion(lab, prefix):
    service = lab.service({"alpha": str(lab.directory()), "beta": str(lab.directory())})
    script = """. "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _pvnfs "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}" """
    environment = os.environ | {
        "PVNFS_CONTROL": str(service.control),
        "PATH": f"{prefix}/bin:/usr/bin",
    }

    def complete(line: str) -> str:
        words = line.split(" ")
        file = prefix / "share/bash-completion/completions" / words[0]
        return run("bash", "-c", script, file, *words, env=environment).stdout.strip()

    assert complete("pvnfs stat") == "stats status"
    assert complete("pvnfs share ") == "add kernel list remove show"
    assert complete("pvnfs share remove a") == "alpha"
    assert complete("pvnfs top ") == complete("pvnfs cache warm ") == "alpha beta"
    assert complete("pvnfs top --in") == "--interval"
    assert (
        complete("pvnfs share add x y --max-b") == complete("pvnfsd --max-b") == "--max-bandwidth"
    )
    assert complete("pvnfs check ") == ""
