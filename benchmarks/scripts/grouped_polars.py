"""Arguments: FILE FORMULA KEY"""

import json
import sys

import polars as pl
import polars_ds as pds

path, formula, key = sys.argv[1:]
predictors = formula.removeprefix("y ~ ").split(" + ")
rows = pl.scan_parquet(path) if path.endswith(".parquet") else pl.scan_csv(path)
fit = pds.lin_reg(*predictors, target="y", add_bias=True)
fits = rows.group_by(key).agg(fit.alias("coef")).collect()
print(fits)
*slopes, intercept = (fits["coef"].list.get(j).mean() for j in range(len(predictors) + 1))
print(json.dumps({"mean coef": [intercept, *slopes]}))
