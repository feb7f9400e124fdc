import html
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

import betahat as bh

NAMES = ["<b>x</b>", "a_b$ {{ 7*7 }} $", "[/red]", "100%", "身長"]
LONG = "South_and_West_of_Iowa_State_University_and_the_Northridge_Heights"

# Opens the report, unaltered, at a desktop's and a phone's width, and notes what is laid out.
FRAMES = """<!doctype html><meta charset="utf-8">
<iframe src="report.html" width="1200"></iframe><iframe src="report.html" width="360"></iframe>
<script>
onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    images: [...page.images].map(image => image.naturalWidth && image.width),
    stacked: [...page.querySelectorAll("mfrac")].filter(f => f.checkVisibility()).map(f =>
      f.children[0].getBoundingClientRect().bottom <= f.children[1].getBoundingClientRect().top),
    cutOff: [...page.querySelectorAll("#summary div")].some(d => d.scrollWidth > d.clientWidth),
    brokenLinks: [...page.links].filter(link => !page.getElementById(link.hash.slice(1))).length,
    text: page.body.innerText,
  })));
</script>"""


def written(fit, folder):
    fit.report(folder / "report.html")
    return (folder / "report.html").read_text("utf-8")


def kinds(page):
    return re.findall(r'data-kind="([^"]*)"', page)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the report of a model whose names look like markup."""
    rng, (y, x, *levels) = np.random.default_rng(0), NAMES
    data = {y: rng.normal(size=60), x: rng.normal(size=60), "g": [*levels, LONG] * 15}
    folder = tmp_path_factory.mktemp("report")
    written(bh.ols(f"`{y}` ~ `{x}` + g", data), folder)
    return folder


def test_the_report_refers_to_nothing_outside_itself(folder):
    page = (folder / "report.html").read_text("utf-8")
    assert all(a.startswith(("#", "data:")) for a in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert not re.search(r"<script|<b>x|@import", page)
    assert os.listdir(folder) == ["report.html"]  # noqa: PTH208


def test_the_pictures_hold_names_as_text(folder):
    page, words = (folder / "report.html").read_text("utf-8"), ""
    for address in re.findall(r'src="data:image/svg\+xml,([^"]*)"', page):
        picture = ElementTree.fromstring(unquote(html.unescape(address)))
        words += "".join(picture.itertext())
    assert all(name in words for name in NAMES)


def test_a_browser_lays_the_report_out_on_a_desktop_and_a_phone(folder, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if browser is None:
        pytest.skip("Chromium is not on PATH")
    shutil.copy(folder / "report.html", tmp_path)
    (tmp_path / "frames.html").write_text(FRAMES)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking "
    flags += "disable-component-update disable-sync allow-file-access-from-files dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " no-sandbox"  # Chromium will not start as root with it
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/p"]
    output = subprocess.run(
        [*command, (tmp_path / "frames.html").as_uri()],
        capture_output=True,
        timeout=120,
        check=True,
    )
    desktop, phone = json.loads(
        html.unescape(re.search("<body>(.*)</body>", output.stdout.decode())[1])
    )
    for seen in desktop, phone:
        assert seen["overflow"] == seen["brokenLinks"] == 0
        assert not seen["cutOff"]
        assert len(seen["images"]) == 13
        assert min(seen["images"]) > 270
        assert seen["stacked"]
        assert all(seen["stacked"])
        assert all(name in seen["text"] for name in NAMES)


def test_a_simple_report_has_every_part_and_ignores_the_global_style(galton, tmp_path):
    fit = bh.ols("height ~ mother", galton)
    page = written(fit, tmp_path)
    assert kinds(page)[:3] == ["line", "regression-to-mean", "steps"]
    for part in fit._repr_html_(), fit.diagnostics._repr_html_(), fit.explain().html():
        assert part in page
    assert "934 observations from galton.csv" in page
    assert str(galton.parent) not in page
    with matplotlib.rc_context({"font.size": 30, "savefig.facecolor": "black"}):
        assert written(fit, tmp_path) == page
        assert matplotlib.rcParams["font.size"] == 30


def test_an_experiments_report_leads_with_its_means_and_tests_each_term(houses, tmp_path):
    fit = bh.ols("price ~ town * kind", houses)
    page = written(fit, tmp_path)
    assert kinds(page)[:3] == ["means", "terms", "contrasts"]
    table = ElementTree.fromstring(re.search('data-kind="terms">(.*?</div>)', page)[1])
    shown = [float(row[2].text) for row in table.find(".//tbody")]
    np.testing.assert_allclose(shown, fit.anova()["f"][:-1], rtol=1e-3)


@pytest.mark.parametrize("formula", ["price ~ area | town", "price ~ 1 | area ~ age"])
def test_absorbed_and_instrumented_fits_get_their_derivations(houses, tmp_path, formula):
    fit = bh.ols(formula, houses)
    page = written(fit, tmp_path)
    assert fit.explain().html() in page
    assert "coefficients" in kinds(page)
    assert ("residuals" in kinds(page)) == ("town" in formula)  # Instruments get their own tests.


def test_several_responses_each_get_their_pictures(houses, tmp_path):
    shown = kinds(written(bh.ols("price + rent ~ town", houses), tmp_path))
    assert shown.count("line") == shown.count("qq") == 2


def test_a_fit_without_rows_reports_what_it_can(houses, tmp_path):
    bh.ols("price ~ area + town", houses).save(tmp_path / "model.json")
    for fit in bh.load(tmp_path / "model.json"), bh.ols("price ~ area", iter([houses])):
        page = written(fit, tmp_path)
        assert set(kinds(page)) - {"terms"} == {"coefficients"}
        assert "need the rows" in page


@pytest.mark.parametrize("formula", ["I(2 * area) ~ area", "I(0 * area) ~ area", "price ~ 1"])
def test_a_degenerate_fit_gets_a_report(houses, tmp_path, formula):
    assert "residuals" in kinds(written(bh.ols(formula, houses), tmp_path))


def test_a_report_of_many_rows_and_ten_predictors_is_under_2_mb(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20_000, 10))
    page = written(bh.ols_arrays(X, X.sum(axis=1) + rng.normal(size=len(X))), tmp_path)
    assert page.count("<img") == 26
    assert len(page.encode()) < 2_000_000


def test_a_report_that_fails_harms_no_file(houses, tmp_path):
    houses.to_csv(data := tmp_path / "houses.csv")
    fit, before = bh.ols("price ~ area", data), data.read_bytes()
    with pytest.raises(bh.BetahatError, match="data of this fit"):
        fit.report(data)
    assert data.read_bytes() == before

    (report := tmp_path / "report.html").write_text("earlier")
    houses[1:].to_csv(data)
    with pytest.raises(bh.BetahatError, match="changed"):
        fit.report(report)
    assert report.read_text() == "earlier"


def test_what_is_shared_names_files_without_their_folders(tmp_path):
    (folder := tmp_path / "private & <own>").mkdir()
    x, e = np.random.default_rng(0).normal(size=(2, 60))
    e[7] = 30
    rows = [f"{a},{a + b}\n" for a, b in zip(x, e, strict=True)]
    for name, own in ("a.csv", rows[:30]), ("b.csv", rows[30:]):
        (folder / name).write_text(f"A title\n\nx,y\n{''.join(own)}")
    fit = bh.ols("y ~ x", folder)
    page, work = written(fit, tmp_path), fit.explain()
    assert "line 11 of a.csv" in page
    for text in page, str(work), work.markdown(), json.dumps(work.to_dict()):
        assert "private" not in text
