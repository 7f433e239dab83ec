"""Fixtures of the end-to-end tests. docs/testing.md describes them."""

import ctypes
import os
import signal

import pytest
from harness.guest import KERNELS
from harness.lab import Lab
from harness.machine import Machine
from harness.nfs_server import SOURCE_KINDS
from harness.programs import BUILD, run

CLONE_NEWNS = 0x20000


def pytest_configure():
    # A run that `timeout` or CI ends still stops its servers and removes its files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def in_ci(params) -> bool:
    """Of the pairs of a kernel and a source, CI has time for these."""
    if params["machine"] == "6.1":
        return params.get("folder") == "nfs4.1"
    return params.get("folder") != "nfs4.1"


def pytest_collection_modifyitems(items):
    for item in items:
        if {"guest", "machine"} & set(item.fixturenames):
            item.add_marker("guest")
        if "machine" in item.fixturenames and not in_ci(item.callspec.params):
            item.add_marker("long")


@pytest.fixture(scope="session", autouse=True)
def own_mounts():
    """A server that another process starts would copy this one's mounts, and keep them alive."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
        run("mount", "--make-rprivate", "/")


@pytest.fixture(scope="session")
def build():
    return BUILD


@pytest.fixture
def lab():
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab():
    """For what a module's tests share, such as one boot."""
    with Lab() as lab:
        yield lab


@pytest.fixture
def nfs_server(lab):
    return lab.nfs_server()


@pytest.fixture(params=SOURCE_KINDS)
def source(request, lab):
    return lab.source(request.param)


@pytest.fixture
def daemon(lab, source):
    return lab.daemon(source)


@pytest.fixture
def guest(lab, daemon):
    return lab.guest(daemon)


@pytest.fixture(scope="module", params=KERNELS)
def machine(request):
    with Lab() as lab:
        yield Machine(lab, request.param)


@pytest.fixture(params=SOURCE_KINDS)
def folder(request, machine):
    return machine.folder(request.param)
