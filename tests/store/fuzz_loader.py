"""Feed the model loader damaged files: `PYTHONPATH=tests python -m store.fuzz_loader 100000`.

Most get a fresh checksum, so that the checks behind it are reached. A file that loads must also
print, predict and update, or refuse to.
"""

import json
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from store.stored_fits import VERSION_1, resealed, version_1_rows

import betahat as bh

ODD = [
    *(
        None,
        True,
        False,
        "",
        "x",
        "iid",
        "HAC",
        "cluster",
        "text",
        "time",
        "\ud800",
        "AAAAAAAAAAA=",
    ),
    *(0, -1, 1, 2, 7, 0.5, 9999, 2**63, 10**140, 1e-320, 1e-200, 1e200, 1e308, float("nan")),
    *([], {}, [[]], [None], [0], ["x"], [["Oslo"]], {"hi": [1], "lo": [0]}),
    *("y ~ 1", "y ~ 0", "y ~ .", "y ~ x | town", "y ~ poly(x, 20)", "y ~ C(town, ref='?')", "~"),
]


def places(value):
    """Each container in a document, with each of its keys; long lists count as short ones."""
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 4))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def edit(document, rng):
    everywhere = list(places(document))
    holder, key = rng.choice(everywhere)
    key = rng.randrange(len(holder)) if isinstance(holder, list) else key
    value, choice = holder[key], rng.random()
    if choice < 0.1:
        del holder[key]
    elif choice < 0.2:
        other, at = rng.choice(everywhere)
        holder[key] = json.loads(json.dumps(other[at]))
    elif choice < 0.5 and isinstance(value, int | float):
        holder[key] = value * rng.choice([-1, 0, 2, 1e9, 1e-9, 1e150]) + rng.choice([0, 0, 1, -1])
    elif choice < 0.5 and isinstance(value, list | str) and value:
        cut = rng.randrange(len(value))
        holder[key] = rng.choice([value[::-1], value[:cut], value + value[cut:]])
    else:
        holder[key] = json.loads(json.dumps(rng.choice(ODD)))


def damaged(content, rng):
    if rng.random() < 0.2:
        at = rng.randrange(len(content))
        insert = rng.choice([rng.randbytes(rng.randrange(4)), b"9" * 400, b"[" * 2000, b"e999"])
        return content[:at] + insert + content[at + rng.choice([0, 1, 50, len(content)]) :]
    document = json.loads(content)
    for _ in range(rng.choice([1, 1, 2, 3])):
        edit(document, rng)
    return resealed(document).encode()


def fuzz(inputs, seed, folder):
    rng, rows, path = random.Random(seed), version_1_rows(), Path(folder) / "model.json"
    originals, outcomes = [VERSION_1.read_bytes()], Counter()
    models = {"y ~ scale(x) + z": "iid", "y ~ 0 + town:C(f) + x": bh.hac(1)}
    for formula, vcov in (models | {"y ~ x | firm + town:w": "HC1"}).items():
        bh.ols(formula, rows, vcov=vcov).save(path)
        originals.append(path.read_bytes())
    for _ in range(inputs):
        path.write_bytes(damaged(rng.choice(originals), rng))
        outcome = "refused"
        try:
            fit = bh.load(path)
            outcome = "loaded"
            with np.errstate(all="ignore"):  # no check can tell a forged covariance from a real one
                str(fit), json.dumps(fit.to_dict(), allow_nan=False), fit.predict(rows)
            fit.update(rows, vcov="iid")
        except bh.BetahatError:
            pass
        outcomes[outcome] += 1
    return outcomes


if __name__ == "__main__":
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as scratch:
        print(dict(fuzz(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0, scratch)))
