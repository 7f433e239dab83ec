"""Fixtures of the end-to-end tests. docs/testing.md describes them."""

import pytest
from harness.lab import Lab
from harness.nfs_server import SOURCE_KINDS
from harness.programs import BUILD


def pytest_collection_modifyitems(items):
    for item in items:
        if "guest" in item.fixturenames:
            item.add_marker("guest")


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
