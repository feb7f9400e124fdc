from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def galton():
    return Path(__file__).parent.parent / "examples" / "galton.csv"


@pytest.fixture
def houses():
    """An unbalanced frame with numbers, factors, both kinds of weights and uneven noise."""
    rng, n = np.random.default_rng(7), 120
    frame = pd.DataFrame(
        {
            "area": rng.uniform(40, 300, n),
            "age": rng.integers(1, 90, n),
            "town": rng.choice(["Bergen", "Oslo", "Tromsø"], n, p=[0.3, 0.5, 0.2]),
            "kind": rng.choice(["flat", "house"], n),
            "agent": rng.integers(0, 15, n),
            "w": rng.uniform(0.2, 3, n),
            "f": rng.integers(1, 5, n),
        }
    )
    trend = 300 + 4 * frame.area - frame.age + 80 * (frame.town == "Oslo")
    noise = rng.normal(size=(2, n)) * frame.area.to_numpy() / 4
    return frame.assign(price=trend + noise[0], rent=trend / 9 + noise[1])
