"""Arguments: FILE FORMULA KEY"""

import json
import sys

import betahat as bh

path, formula, key = sys.argv[1:]
fits = bh.grouped(formula, path, by=key)
print(fits)
print(json.dumps({"mean coef": fits.coef.mean(axis=0).tolist()}))
