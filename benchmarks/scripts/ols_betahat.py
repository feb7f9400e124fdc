"""Arguments: FILE FORMULA [CLUSTER]"""

import json
import sys

import betahat as bh

path, formula, *cluster = sys.argv[1:]
fit = bh.ols(formula, path, vcov=bh.cluster(*cluster) if cluster else "iid")
print(fit)
print(json.dumps({"coef": [fit.coef[n] for n in fit.names], "se": [fit.se[n] for n in fit.names]}))
