"""The HTML report: escaping, layout in a browser, and embedding in a notebook."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from competent import evaluate
from examples import make_customers

INJECTION_NAME = '</td><script>document.title="run"</script><img src=x> $\\broken{$'
LONG_NAME = "非常に長い名前" * 12
BROWSER = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
# Loads the report at a given width, and replaces its own body by measurements of it.
PROBE_PAGE = """<iframe src="report.html" style="width:%dpx;height:600px" onload="
const page = this.contentDocument, root = page.documentElement;
document.body.textContent = JSON.stringify({
  overflow: root.scrollWidth - root.clientWidth, scriptCount: page.scripts.length,
  text: page.body.innerText,
  imageWidths: [...page.images].map(image => image.naturalWidth)})"></iframe>"""


@cache
def evaluate_with_unusual_names(class_count):
    X, _ = make_customers(260)
    class_names = np.array([INJECTION_NAME, LONG_NAME, *"abcdefghijklmnopqrstuvwx"])
    income_ranks = X["income"].argsort().argsort()
    y = class_names[income_ranks * class_count // len(X)]
    encoder = make_column_transformer(
        (
            make_pipeline(SimpleImputer(), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        (OneHotEncoder(sparse_output=False), ["city", "member"]),
    )
    pool = [
        (name, make_pipeline(encoder, GaussianNB(var_smoothing=smoothing)))
        for name, smoothing in [(INJECTION_NAME, 0.1), (LONG_NAME, 9)]
    ]
    X = X.rename(columns={"income": INJECTION_NAME})
    return evaluate(X, y, pool, methods=["las"], k=[3, 7], cv=2)


def measure_report_in_browser(directory, width):
    probe_path = directory / "probe.html"
    probe_path.write_text(PROBE_PAGE % width)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update
    --allow-file-access-from-files --dump-dom""".split()
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [BROWSER, *flags, f"--user-data-dir={directory / 'profile'}", probe_path.as_uri()]
    dom = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.S)[1]))


@pytest.mark.skipif(BROWSER is None and not os.environ.get("CI"), reason="needs Chromium")
@pytest.mark.parametrize(("class_count", "width"), [(2, 1300), (26, 360)])
@pytest.mark.slow
def test_report_renders_without_overflow_or_scripts(tmp_path, class_count, width):
    result = evaluate_with_unusual_names(class_count)
    result.save_report(tmp_path / "report.html", title=INJECTION_NAME, notes=[LONG_NAME])
    page = measure_report_in_browser(tmp_path, width)
    assert (page["overflow"], page["scriptCount"]) == (0, 0)
    assert len(page["imageWidths"]) >= 4
    assert all(page["imageWidths"])
    assert page["text"].startswith(INJECTION_NAME)
    phrases = ["always answering", "Which mistakes", "How to fit", "Does selection help?", "Tests"]
    offsets = [page["text"].index(phrase) for phrase in phrases]
    assert offsets == sorted(offsets)


def test_report_is_self_contained_and_embeds_in_a_notebook():
    result = evaluate_with_unusual_names(2)
    page = result.to_html()
    urls = re.findall(r'(?:src|href)="([^"]*)', page)
    assert all(url.startswith("data:") for url in urls)
    images = [base64.b64decode(encoded) for encoded in re.findall('base64,([^"]*)', page)]
    assert all(b"<script" not in svg for svg in images)
    assert "competent.evaluate(X, y" in page
    assert html.unescape(re.search('srcdoc="([^"]*)"', result._repr_html_())[1]) == page
