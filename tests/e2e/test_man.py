"""The man pages say all that --help does."""

import re

from harness.programs import BUILD, PVNFS, PVNFSD, TOP, run

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")


def page(name: str) -> str:
    """As built, without its markup."""
    built = BUILD / "man" / name
    assert built.exists(), f"write man/{name}.scd, and list it in man/meson.build"
    return re.sub(r"\\f[BIRP]|\\&", "", built.read_text()).replace("\\-", "-")


def help_of(*command) -> str:
    return run(*command, "--help").stdout


def commands() -> list[str]:
    found = re.findall(r"^  ([a-z][a-z-]*) ", help_of(PVNFS), re.MULTILINE)
    assert {"check", "status"} <= set(found)
    return found


def missing_options(usage: str, text: str) -> set[str]:
    return set(OPTION.findall(usage)) - set(OPTION.findall(text)) - {"--help"}


def test_every_page_is_built():
    for source in (TOP / "man").glob("*.scd"):
        assert f'.TH "{source.stem.rpartition(".")[0]}"' in page(source.stem)


def test_the_daemons_options():
    usage = help_of(PVNFSD)
    assert "--socket-path" in OPTION.findall(usage)
    assert not missing_options(usage, page("pvnfsd.1"))


def test_each_command_is_listed():
    assert not missing_options(help_of(PVNFS), page("pvnfs.1"))
    assert not [name for name in commands() if f"pvnfs-{name}(1)" not in page("pvnfs.1")]


def test_each_command_has_a_page_with_its_verbs_and_options():
    missing = {}
    for name in commands():
        usage, text = help_of(PVNFS, name), page(f"pvnfs-{name}.1")
        forms = re.findall(rf"^(?:Usage:| +) pvnfs {name} ([a-z|-]+)", usage, re.MULTILINE)
        verbs = {verb for form in forms for verb in form.split("|")}
        absent = missing_options(usage, text) | (verbs - set(re.findall(r"[a-z-]+", text)))
        if absent:
            missing[name] = absent
    assert not missing
