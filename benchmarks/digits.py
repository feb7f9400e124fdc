"""Correct digits on NIST's certified linear regressions, beside the peers'.

python benchmarks/digits.py FOLDER

The data are at https://www.itl.nist.gov/div898/strd/lls/lls.shtml. FOLDER holds either NIST's
.dat files, or a CSV file for each set and a certified.json of the form
{"regression": {name: {"formula": ..., "coef": [...]}}}.
"""

import argparse
import json
import re
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import peers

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
    import pyfixest
    import statsmodels.formula.api as smf
    from sklearn.linear_model import LinearRegression

    model = smf.ols(formula, frame.astype(float))
    intercept = model.exog_names[0] == "Intercept"
    X, y = model.exog[:, intercept:], model.endog
    table = peers.as_frame(X, y)
    names = table.columns[:-1]

    def scikit_learn():
        fit = LinearRegression(fit_intercept=intercept).fit(X, y)
        return [*[fit.intercept_] * intercept, *fit.coef_]

    def polars_ds():
        import polars_ds as pds

        coef = table.select(pds.lin_reg(*names, target="y", add_bias=intercept)).item()
        return np.roll(coef.to_numpy(), intercept)

    plain = f"y ~ {' + '.join(names)}{'' if intercept else ' - 1'}"
    return {
        "betahat": lambda: bh.ols(formula, frame).coef,
        "statsmodels": lambda: model.fit().params,
        "scikit-learn": scikit_learn,
        "numpy lstsq": lambda: np.linalg.lstsq(model.exog, y)[0],
        "polars-ds": polars_ds,
        "pyfixest": lambda: pyfixest.feols(plain, table.to_pandas()).coef(),
    }


def correct_digits(fit, certified):
    """Of the worst coefficient, up to the 15 that NIST certifies; 0 if there is no answer."""
    want = np.array(certified, float)
    with suppress(ValueError, AttributeError):  # columns were dropped, or there was no result
        error = np.max(np.abs(np.asarray(fit(), float) - want) / np.abs(want))
        return float(np.nan_to_num(-np.log10(np.clip(error, 1e-15, 1)))) + 0.0
    return 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    warnings.simplefilter("ignore")
    digits = {
        name: {tool: correct_digits(fit, coef) for tool, fit in contenders(formula, frame).items()}
        for name, (formula, frame, coef) in problems(parser.parse_args().folder).items()
    }
    table = pd.DataFrame(digits).T
    table.loc["worst"] = table.min()
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
