"""Every example in the manual runs, and so does every one in each released manual."""

import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from competent import METHODS, REGRESSION_METHODS
from examples import make_customers, make_houses, make_output_frame, make_service_outputs

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
RELEASED_PAGES = {
    f"{manual.stem} {name}": page
    for manual in sorted(ROOT.glob("tests/released_manuals/*.md"))
    for name, page in re.findall(
        r"^## (\S+)\n(.*?)(?=^## |\Z)", manual.read_text("utf-8"), re.M | re.S
    )
}


def extract_code(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page, re.S))


def parametrize_pages(language, word=""):
    """Today's pages, and the released ones whose examples have changed since."""
    pages = {extract_code(page, language): name for name, page in RELEASED_PAGES.items()}
    pages |= {extract_code(page, language): name for name, page in PAGES.items()}
    cases = [
        pytest.param(code, id=name, marks=[pytest.mark.slow] * (name != "README.md"))
        for code, name in pages.items()
        if code and word in code
    ]
    return pytest.mark.parametrize("code", cases)


@parametrize_pages("python")
def test_python_examples(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile(code, "manual", "exec"), names)
    plt.close("all")
    assert any(type(value).__module__.startswith("competent.") for value in names.values())


@parametrize_pages("sh", "competent ")
def test_commands(code, run):
    X, y = make_customers(80)
    X.assign(outcome=y).to_csv("customers.csv", index=False)
    X.to_csv("new.csv", index=False)
    X.assign(outcome=y, a=y, b="stay").to_csv("predictions.csv", index=False)
    table, price = make_houses(80)
    table.assign(price=price).to_csv("houses.csv", index=False)
    y_true, outputs = make_service_outputs(300)
    make_output_frame(y_true, outputs).to_csv("answers.csv", index=False)
    for line in re.findall("^competent (.*)", code, re.M):
        status, _, err = run(*shlex.split(line, comments=True))
        assert status == 0, err


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_released_names_resolve(version):
    names = extract_code(RELEASED_PAGES[f"{version} Names"], "text").split()
    assert len(names) > 200
    for name in names:
        assert pkgutil.resolve_name(f"competent.{name}") is not None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["costly_member.py", "trust_picture.py"])
def test_example_scripts(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(ROOT / "examples" / name))
    assert names["model"].classes_.tolist() == [0, 1]


def test_method_tables_are_current():
    table = (ROOT / "docs" / "methods.md").read_text("utf-8")
    assert all(f"`{name}`" in table and m.description in table for name, m in METHODS.items())
    table = (ROOT / "docs" / "regression.md").read_text("utf-8")
    assert all(f"`{name}`" in table for name in REGRESSION_METHODS)
