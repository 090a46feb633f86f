"""The docs name all that the product has, and their links hold."""

import inspect
import re
from typing import get_args

import pytest
from pydantic import BaseModel
from typer.main import get_command

import hardwon
from hardwon.ops.cli import app
from hardwon.schemas.metrics import COUNTERS, GAUGES, TIMINGS, Count, Gauge, Section
from hardwon.schemas.settings import Settings
from tests.docs.pages import PAGES, ROOT, page


def test_every_command_is_documented():
    named = set(re.findall(r"[\w-]+", " ".join(re.findall("`(.*?)`", page("docs/commands.md")))))
    for name, command in get_command(app).commands.items():
        assert {name, *getattr(command, "commands", ())} <= named


@pytest.mark.parametrize("setting", Settings.model_fields)
def test_every_setting_is_documented(setting):
    assert f"`{setting}`" in page("docs/commands.md")


def test_the_docs_have_the_catalogue_of_metrics():
    assert (set(COUNTERS), set(GAUGES)) == (set(get_args(Count)), set(get_args(Gauge)))
    metrics = [*COUNTERS.values(), *GAUGES.values(), *TIMINGS.values()]
    for section in get_args(Section):
        rows = [
            f"| `{n}{f'{{{label}}}' if label else ''}` | {h} |"
            for s, n, h, label in metrics
            if s == section
        ]
        table = "\n".join([f"| {section.lower()} | |", "|---|---|", *rows])
        assert f"{table}\n\n" in page("docs/metrics.md"), f"it should have:\n{table}"


def reference_of(heading):
    """The section of the Python reference under that heading, without its subsections."""
    section = re.search(
        rf"(?ms)^#+ {re.escape(heading)}\n(.*?)(?=^#|\Z)", page("docs/python-api.md")
    )
    assert section, f"docs/python-api.md has no heading {heading}"
    return section[1]


def public_methods(cls):
    """None of a model's: only its fields are public."""
    methods = [] if issubclass(cls, BaseModel) else inspect.getmembers(cls, inspect.isfunction)
    return {name: method for name, method in methods if not name.startswith("_")}


def parameters_of(function):
    """Their names, with those that `**options: Unpack[...]` stands for."""
    _self, *parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from get_args(parameter.annotation)[0].__annotations__
        else:
            yield parameter.name


@pytest.mark.parametrize("name", hardwon.__all__)
def test_the_python_reference_names_every_public_method_and_parameter(name):
    cls, section = getattr(hardwon, name), reference_of(name)
    for method_name, method in public_methods(cls).items():
        if name.startswith("Async"):  # It is described by how it differs from the blocking class.
            assert f"`{method_name}`" in section
        text = reference_of(f"{name.removeprefix('Async')}.{method_name}")
        text += reference_of("Client.recall") if method_name == "recall" else ""
        assert set(parameters_of(method)) <= set(re.findall(r"\w+", text)), method_name


@pytest.mark.parametrize("name", ["Episode", "Flag", "Guarded", "Recalled", "Story"])
def test_the_python_reference_names_every_field(name):
    named = re.findall(r"`(\w+)`", reference_of(name))
    assert set(getattr(hardwon, name).model_fields) <= set(named)


def test_every_field_of_a_memory_is_documented():
    named = re.findall(r"`(\w+)`", page("docs/formats.md").partition("\n## Memory\n")[2])
    assert set(hardwon.Memory.model_fields) <= set(named)


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\((.*?)\)", page("README.md"))
    assert set(PAGES) - {"README.md"} <= set(listed)


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page(name)):
        path, _, anchor = target.partition("#")
        path = (ROOT / name).parent / path if path else ROOT / name
        assert path.exists(), target
        headings = re.findall(r"(?m)^#+ (.*)", path.read_text()) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
        ], target
