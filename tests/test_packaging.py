import ast
import re
import sys
import tomllib
from contextlib import closing
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.docs.tutorial_runner import TutorialRunner
from tests.wheel import ROOT, install_wheel

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
PACKAGES, ASSETS = ("boards", "crews", "routing"), ("examples", "static", "templates")


def list_files(directory, names):
    paths = [path for name in names for path in (directory / name).rglob("[!.]*") if path.is_file()]
    return {path.relative_to(directory) for path in paths if path.suffix != ".pyc"}


def test_wheel_is_complete_and_runs_the_readmes_crew_outside_the_checkout(tmp_path, tmp_path_factory, model):
    site = install_wheel(tmp_path_factory.getbasetemp())
    assert list_files(ROOT, PACKAGES) - list_files(site, PACKAGES) == set()
    assert list_files(ROOT, ASSETS) == list_files(site / "boards/project", ASSETS)
    (site / "boards/project/static/only-in-the-wheel.txt").write_text("here")
    model.set_replies(**{"gpt-6-luna": ["Under Billing.", "Under Billing, as I said."]})

    with closing(TutorialRunner(tmp_path, site / "bin/crewboard", PYTHONPATH=str(site))) as runner:
        runner.run_section(ROOT / "README.md", "Your own crew")
        runner.wait_for_output("Under Billing.")
        runner.wait_for_output('"answer": "Under Billing, as I said."')

        board = runner.create_admin().text
        assert board.count('data-status="resolved"') == 2
        assert runner.browser.get("/static/only-in-the-wheel.txt").text == "here"
        assets = set(re.findall(r'"(/static/[^"]+)"', board))
        assert {Path(asset).suffix for asset in assets} >= {".css", ".js"}
        assert [asset for asset in assets if runner.browser.get(asset).status_code != 200] == []


def resolve_requirements(requirements):
    visited = set()
    pending = [(Requirement(specifier), "") for specifier in requirements]
    for requirement, parent_extra in pending:  # the loop appends transitive requirements
        name = canonicalize_name(requirement.name)
        if not requirement.marker or requirement.marker.evaluate({"extra": parent_extra}):
            for extra in {"", *requirement.extras}:
                if (name, extra) not in visited:
                    visited.add((name, extra))
                    pending += [(Requirement(specifier), extra) for specifier in requires(name) or ()]
    return {name for name, _ in visited}


def test_source_imports_nothing_that_only_the_test_tools_install():
    nodes = [
        node
        for name in PACKAGES
        for path in (ROOT / name).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    libraries = {name.partition(".")[0] for name in imported} - {*PACKAGES, *sys.stdlib_module_names}
    installed = resolve_requirements(PROJECT["dependencies"])

    sources = {name: set(map(canonicalize_name, names)) for name, names in packages_distributions().items()}
    assert {name for name in libraries & sources.keys() if not sources[name] & installed} == set()


def test_every_dependency_is_pinned_by_name_and_version_alone():
    requirements = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["dev"]]
    pins = (ROOT / "constraints.txt").read_text()

    names = {canonicalize_name(Requirement(specifier).name) for specifier in requirements}
    assert names - set(re.findall(r"^([\w-]+)==", pins, re.MULTILINE)) == set(), "Run bin/pin."
    assert "://" not in pins
