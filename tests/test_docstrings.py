"""Everything public has a numpydoc docstring that matches its signature, and examples run."""

import doctest
import inspect
import pkgutil
from importlib import import_module

import pytest
from numpydoc.docscrape import NumpyDocString

import competent

MODULES = [competent] + [
    import_module(module_info.name)
    for module_info in pkgutil.iter_modules(competent.__path__, "competent.")
    if "._" not in module_info.name
]
# Results are made by the package, so their constructors are not for users.
RESULTS = set(
    "Columns Decision Estimate Evaluation Evidence Explanation Method Monitor Parts Result".split()
)


def is_library_object(item):
    return (getattr(item, "__module__", None) or "").startswith("competent")


def iterate_public_objects():
    items = [getattr(module, name) for module in MODULES for name in module.__all__]
    for item in dict.fromkeys(filter(is_library_object, filter(callable, items))):
        yield item.__name__, item
        for name, member in inspect.getmembers(item) if inspect.isclass(item) else ():
            is_attribute = isinstance(member, property) and is_library_object(member.fget)
            if not name.startswith("_") and (is_attribute or is_library_object(member)):
                yield f"{item.__name__}.{name}", member


def find_docstring_errors(name, item):
    if not (text := inspect.getdoc(item)):
        yield "no docstring"
    elif callable(item) and name not in RESULTS and not hasattr(item, "_fields"):
        sections, signature = NumpyDocString(text), inspect.signature(item)
        entries = sections["Parameters"]
        described = [word.strip(" *") for entry in entries for word in entry.name.split(",")]
        if described != [name for name in signature.parameters if name != "self"]:
            yield f"describes the parameters {described}"
        if not all(entry.desc for entry in entries):
            yield "has a parameter without a description"
        returns_value = not inspect.isclass(item) and signature.return_annotation is not None
        if returns_value and not sections["Returns"] + sections["Yields"]:
            yield "does not say what it returns"


def test_every_public_name_is_documented():
    items = dict(iterate_public_objects())
    assert len(items) > 400
    assert not [
        f"{name} {error}"
        for name, item in items.items()
        for error in find_docstring_errors(name, item)
    ]


EXAMPLES = {
    inspect.getdoc(item): name
    for name, item in iterate_public_objects()
    if ">>>" in (inspect.getdoc(item) or "")
}


@pytest.mark.parametrize("text", EXAMPLES, ids=EXAMPLES.values())
def test_examples(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(text, {}, "example", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted > failed == 0
