import json
from pathlib import Path

import numpy as np

import betahat as bh


def test_a_saved_model_keeps_its_own_choice_among_nearly_collinear_columns():
    # The first release dropped the cube of a float32 column here, which a new fit would keep.
    path = Path(__file__).parent / "data" / "version1-close-call.json"
    [saved] = json.loads(path.read_text())["solution"]["coef"]
    assert saved[-1] is None
    np.testing.assert_allclose(bh.load(path).coef, np.array(saved, float), rtol=1e-10)
