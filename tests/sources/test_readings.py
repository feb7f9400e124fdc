"""Files whose cells were read in different ways are not joined."""

import pytest
from sources.reading import refused

import betahat as bh


@pytest.fixture
def files(write):
    def files(*columns):
        texts = (
            "x,y,g\n" + "".join(f"{i},{i * i % 7},{cell}\n" for i, cell in enumerate(cells * 4))
            for cells in columns
        )
        return [write(text, f"{at}.csv") for at, text in enumerate(texts)]

    return files


@pytest.mark.parametrize(
    ("term", "first", "second", "remedy"),
    [
        ("C(g)", ["T", "F"], ["T", "F", "GM"], "TRUE and FALSE"),
        ("C(g)", ["T"], ["T", "F"], "TRUE and FALSE"),
        ("g", ["$5.1", "$10.2"], ["5.1 €", "10.2 €"], "one unit"),
    ],
)
def test_a_column_that_two_files_read_differently_is_refused(files, term, first, second, remedy):
    a, b = files(first, second)
    formula = f"y ~ x + {term}"
    refused(lambda: bh.ols(formula, [a, b]), remedy)
    refused(lambda: bh.ols(formula, a).update(b), remedy)
    refused(lambda: bh.merge([bh.ols(formula, b), bh.ols(formula, a)]), remedy)


def test_bare_numbers_go_with_money_but_not_with_percentages(files):
    assert bh.ols("y ~ g", files(["$5.1", "$10.2"], ["5", "9"])).stats.nobs == 16
    refused(lambda: bh.ols("y ~ g", files(["5%", "10%"], ["0"] * 120 + ["9"])), "0.csv", "1.csv")
    assert bh.ols("y ~ g", files(["0"], ["5%", "10%"])).stats.nobs == 12


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["12/03/2024"], ["13/03/2024"]),
        (["F", "M", "0"], ["F", "M"]),
        (["0", "1", "F", "G"], ["0", "1"]),
        (["TRUE", "FALSE"], ["n.k."]),
    ],
)
def test_levels_that_cannot_be_one_value_are_joined(files, first, second):
    a, b = files(first, second)
    for fit in bh.ols("y ~ 0 + C(g)", [a, b]), bh.ols("y ~ 0 + C(g)", a).update(b):
        assert len(fit.names) == len({*first, *second})


def test_naming_the_form_of_dates_joins_them(files):
    paths = files(["01/02/2020", "13/02/2020"], ["01/02/2020", "02/02/2020"])
    refused(lambda: bh.ols("y ~ C(g)", paths), "date_format=")
    refused(lambda: bh.merge([bh.ols("y ~ C(g)", path) for path in paths]), "date_format=")
    assert len(bh.ols("y ~ C(g)", paths[0]).update(paths[1]).names) == 3
    assert len(bh.grouped("y ~ x", bh.file(paths, date_format="%d/%m/%Y"), by="g")) == 3
