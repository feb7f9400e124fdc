"""Arguments: FILE FORMULA"""

import json
import sys

import polars as pl
import polars_ds as pds

path, formula = sys.argv[1:]
predictors = formula.removeprefix("y ~ ").split(" + ")
frame = pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)
if len(frame) <= 5_000_000:
    fit = pds.lin_reg_report(*predictors, target="y", add_bias=True)
    report = frame.select(fit.alias("report")).unnest("report")
    report = report.select(coef="beta", se="std_err")
else:  # On 20 million rows, polars-ds 0.13 did not finish its report in minutes.
    fit = pds.lin_reg(*predictors, target="y", add_bias=True)
    report = pl.DataFrame({"coef": frame.select(fit).item()})
print(report)
report = pl.concat([report.tail(1), report.head(-1)])  # Its intercept comes last.
print(json.dumps(report.to_dict(as_series=False)))
