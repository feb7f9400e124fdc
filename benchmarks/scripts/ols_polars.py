"""Arguments: FILE FORMULA"""

import json
import sys

import polars as pl
import polars_ds as pds

path, formula = sys.argv[1:]
predictors = formula.removeprefix("y ~ ").split(" + ")
frame = pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)
fit = pds.lin_reg_report(*predictors, target="y", add_bias=True)
report = frame.select(fit.alias("report")).unnest("report")
print(report)
report = pl.concat([report.tail(1), report.head(-1)])  # Its intercept comes last.
print(json.dumps({"coef": report["beta"].to_list(), "se": report["std_err"].to_list()}))
