"""Correct digits on NIST's certified linear regressions, beside the peers'.

python benchmarks/digits.py FOLDER

The data are at https://www.itl.nist.gov/div898/strd/lls/lls.shtml. FOLDER holds either NIST's
.dat files, or a CSV file for each set and a certified.json of the form
{"regression": {name: {"formula": ..., "coef": [...]}}}.
"""

import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.formula.api as smf

import betahat as bh


def from_dat(path):
    text = path.read_text()
    certified = dict(re.findall(r"^\s*B(\d+)\s+(\S+)\s+\S+\s*$", text, re.MULTILINE))
    first, last = map(int, re.search(r"Data\s+\(lines (\d+) to (\d+)\)", text).groups())
    rows = np.loadtxt(text.splitlines()[first - 1 : last])
    frame = pd.DataFrame(rows, columns=["y", *(f"x{j}" for j in range(1, rows.shape[1]))])
    terms = (
        frame.columns[1:] if rows.shape[1] > 2 else [f"I(x1**{k})" for k in certified if k != "0"]
    )
    return f"y ~ {int('0' in certified)} + {' + '.join(terms)}", frame, list(certified.values())


def problems(folder):
    if not (folder / "certified.json").exists():
        return {path.stem: from_dat(path) for path in sorted(folder.glob("*.dat"))}
    certified = json.loads((folder / "certified.json").read_text())["regression"]
    return {
        name: (
            case["formula"],
            pd.read_csv(folder / f"{name}.csv", float_precision="round_trip"),
            case["coef"],
        )
        for name, case in certified.items()
    }


def contenders(formula, frame):
    """Each tool with its defaults."""
    model = smf.ols(formula, frame.astype(float))
    intercept = model.exog_names[0] == "Intercept"
    X, y = model.exog[:, intercept:], model.endog
    table = pl.DataFrame({f"x{j + 1}": column for j, column in enumerate(X.T)} | {"y": y})
    names = table.columns[:-1]

    def scikit_learn():
        from sklearn.linear_model import LinearRegression

        fit = LinearRegression(fit_intercept=intercept).fit(X, y)
        return [*[fit.intercept_] * intercept, *fit.coef_]

    def polars_ds():
        import polars_ds as pds

        coef = table.select(pds.lin_reg(*names, target="y", add_bias=intercept)).item()
        return np.roll(coef.to_numpy(), intercept)

    def pyfixest():
        from pyfixest import feols

        return feols(
            f"y ~ {' + '.join(names)}{'' if intercept else ' - 1'}", table.to_pandas()
        ).coef()

    return {
        "betahat": lambda: bh.ols(formula, frame).coef,
        "statsmodels": lambda: model.fit().params,
        "scikit-learn": scikit_learn,
        "NumPy `lstsq`": lambda: np.linalg.lstsq(model.exog, y)[0],
        "polars-ds": polars_ds,
        "pyfixest": pyfixest,
    }


def correct_digits(fit, certified):
    """Of the worst coefficient, up to the 15 that NIST certifies; NaN if the tool is missing."""
    want = np.array(certified, float)
    try:
        error = np.max(np.abs(np.asarray(fit(), float) - want) / np.abs(want))
    except ModuleNotFoundError:
        return np.nan
    except (ValueError, AttributeError):  # Columns were dropped, or there was no result.
        return 0.0
    return float(np.nan_to_num(-np.log10(np.clip(error, 1e-15, 1)))) + 0.0


def table(folder):
    """In Markdown, with a row for each problem and a column for each tool."""
    by_problem = {
        name: {tool: correct_digits(fit, coef) for tool, fit in contenders(formula, frame).items()}
        for name, (formula, frame, coef) in problems(folder).items()
    }
    digits = pd.DataFrame(by_problem).T
    digits.loc["worst"] = digits.min()
    lines = [f"| | {' | '.join(digits)} |", "|---|" + "--:|" * digits.shape[1]]
    for name, row in digits.iterrows():
        cells = ("missing" if np.isnan(value) else f"{value:.1f}" for value in row)
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(table(Path(sys.argv[1])))
