"""A saved table has the printed one's cells, and users' text stays text in it."""

import csv
import re
import shutil
import subprocess
from pathlib import Path

import docx
import openpyxl
import pytest
from typer.testing import CliRunner

import betahat as bh
from betahat.cli import app

GALTON = str(Path(__file__).parents[2] / "examples" / "galton.csv")
ODD = ["=1+1", "{=A1}", "@SUM(A1)", "<r><t>x</t></r>", "https://example.org", r"[a]_$5% &\#^~"]
needs_pdflatex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


@pytest.fixture
def fits(houses):
    formulas = "area", "age", "area + age", "area * age", "area + age | town"
    return [bh.ols(f"price ~ {formula}", houses, vcov="HC1") for formula in formulas]


@pytest.fixture
def table(fits):
    rows = {text: [text] * 5 for text in ODD}
    return bh.compare(fits, rows=rows, labels={"price": ODD[0]}, caption=ODD[1])


def body(table):
    return [table.heading[0], *table.coefficients, *table.statistics]


def test_word(table, tmp_path):
    table.save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    rows = [[c.text.replace("−", "-") for c in row.cells] for row in document.tables[0].rows]
    assert rows == [table.heading[1], *body(table)]
    assert [p.text for p in document.paragraphs] == [table.caption, "\n".join(table.notes)]


def test_excel_has_no_formula_or_link(table, tmp_path):
    table.save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    caption, responses, *rows, notes = ([cell or "" for cell in row] for row in sheet.values)
    assert rows[-13:-7] == [[text] * 6 for text in ODD]
    assert [row[0] for row in rows] == [row[0] for row in body(table)]
    assert (caption[0], responses[1], notes[0]) == (ODD[1], ODD[0], " ".join(table.notes))
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)


def test_excel_holds_whole_numbers_and_shows_them_as_printed(houses, tmp_path):
    fit = bh.ols("price ~ I(1e9 * area) + age", houses, cluster="town")
    table = bh.compare(fit, stats=["nobs", "r2"], rows={"Id": ["007"], "Mean": [12345]})
    table.save(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    cells = [cell for _, cell in sheet.iter_rows(min_row=4, max_row=sheet.max_row - 1)]
    figures = [figure for pair in zip(fit.coef, fit.se, strict=True) for figure in pair]
    below = [12345, fit.stats.nobs, fit.stats.r2, len(set(houses["town"]))]
    values = [cell.value for cell in cells]
    assert values.pop(len(figures)) == "007"
    assert values == pytest.approx(figures + below, rel=1e-15, abs=0)
    for cell, (_, printed) in zip(cells, body(table)[1:], strict=True):
        if cell.data_type == "n":
            assert as_excel_shows(cell.value, cell.number_format) == printed


def as_excel_shows(value, code):
    section = re.sub(r'_.|["\\]', "", code.split(";")[value < 0])
    digits = re.search(r"(#,##)?0\.?(0*)(E\+00)?", section)
    spec = f"{',' * bool(digits[1])}.{len(digits[2])}{'e' if digits[3] else 'f'}"
    return section.replace(digits[0], format(abs(value), spec))


def test_a_first_stage_has_no_instruments_of_its_own(houses):
    fit = bh.ols("price ~ 1 | area ~ age", houses)
    table = bh.compare({"First": fit.first_stage["area"], "Second": fit})
    assert "Instruments (2SLS): age for Second." in table.notes


def test_csv_has_no_formula_and_no_error_that_reads_as_negative(table, fits, tmp_path):
    table.save(tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text("utf-8-sig").splitlines()
    rows = list(csv.reader(lines))
    assert not any(cell.startswith(("=", "@", "(")) for row in rows for cell in row)
    age = next(i for i, row in enumerate(rows) if row[0] == "age")
    assert float(rows[age][3].rstrip("*")) == pytest.approx(fits[2].coef["age"], 1e-3)
    assert float(rows[age + 1][3].strip("[]")) == pytest.approx(fits[2].se["age"], 1e-3)


@pytest.mark.parametrize("suffix", [".html", ".md"])
def test_pages_have_the_caption_and_no_markup_from_users(fits, tmp_path, suffix):
    bh.compare(fits, caption="<script>β").save(path := tmp_path / f"t{suffix}")
    assert "&lt;script&gt;β" in path.read_text("utf-8")


def compile_latex(path):
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", path.name]
    run = subprocess.run(command, cwd=path.parent, capture_output=True, check=False)
    log = run.stdout.decode("latin-1")
    assert run.returncode == 0, log[-800:]
    assert "Output written" in log
    return log


@needs_pdflatex
@pytest.mark.parametrize("options", [{}, {"keep": [], "stats": [], "caption": "β & ą 中 100%"}])
def test_latex_fits_a_page_alone_and_inside_a_paper(fits, tmp_path, options):
    rows = {f"{text} {i}": [text] * 5 for text in ODD for i in range(12)}
    bh.compare(fits, rows=rows, **options).save(tmp_path / "t.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\listoftables"
        r"\input{t}\input{t}\typeout{The paper goes on}\end{document}"
    )
    alone, _, paper = (compile_latex(tmp_path / f"{name}.tex") for name in ("t", "paper", "paper"))
    assert "The paper goes on" in paper
    assert not any(fault in alone + paper for fault in ("Overfull", "too large"))


@needs_pdflatex
def test_any_character_compiles_with_booktabs_alone(fits, tmp_path):
    codes = [*range(0x530), *range(0x1E00, 0x2800), 0x3008, 0x4E2D, 0xFB01, 0xFEFF, 0x1F600]
    text = "".join(map(chr, codes))
    rows = {text[at : at + 60]: [""] for at in range(0, len(text), 60)}
    latex = bh.compare(fits[0], rows=rows).to_latex()
    paper = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex}"
    (tmp_path / "t.tex").write_text(paper + r"\end{document}", "utf-8")
    compile_latex(tmp_path / "t.tex")


@pytest.mark.parametrize(("copies", "name"), [(1, "t.pdf"), (20, "t.docx")])
def test_a_refused_table_leaves_no_file(fits, tmp_path, copies, name):
    with pytest.raises(bh.BetahatError, match="xlsx"):
        bh.compare(fits * copies).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


def test_the_commands_write_what_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    formulas = {"a": "height ~ father", "b": "height ~ father + I(mother >= 64)"}
    fits = {name: bh.ols(formula, GALTON) for name, formula in formulas.items()}
    for name, formula in formulas.items():
        run("fit", formula, GALTON, "--save", f"{name}.json", "-o", "fit.md")
    run("show", "b.json", "-o", "show.md")
    one = bh.compare(fits["b"]).to_markdown() + "\n"
    assert Path("fit.md").read_text() == Path("show.md").read_text() == one

    tall = fits["b"].names[-1]
    options = "--titles a --titles b --drop Intercept --stars 0.1,0.01 --decimals 2 --stats nobs,r2"
    options += " --rows Controls=No,Yes --caption Heights -o both.tex --labels"
    printed = run("compare", "a.json", "b.json", *options.split(), f"{tall}=Tall (=1)")
    expected = bh.compare(
        fits,
        drop="Intercept",
        labels={tall: "Tall (=1)"},
        stars=(0.1, 0.01),
        decimals=2,
        stats=["nobs", "r2"],
        rows={"Controls": [False, True]},
        caption="Heights",
    )
    assert printed == f"{expected}\n"
    assert expected.to_latex() in Path("both.tex").read_text()


def test_a_table_never_replaces_the_data(tmp_path):
    data = shutil.copy(GALTON, tmp_path)
    with pytest.raises(bh.BetahatError, match="also an input"):
        run("fit", "height ~ father", data, "-o", data)
    assert Path(data).read_bytes() == Path(GALTON).read_bytes()
