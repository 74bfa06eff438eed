from collections.abc import Iterator

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def poison_is_no_warning() -> Iterator[None]:
    with np.errstate(all="ignore"):
        yield
