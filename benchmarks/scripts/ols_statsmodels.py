"""Arguments: FILE FORMULA"""

import json
import sys
from pathlib import Path

import pandas as pd
import statsmodels.formula.api as smf

path, formula = sys.argv[1:]
readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".xlsx": pd.read_excel}
fit = smf.ols(formula, readers[Path(path).suffix](path)).fit()
print(fit.summary())
print(json.dumps({"coef": fit.params.tolist(), "se": fit.bse.tolist()}))
