import os

import pytest


def pytest_collection_modifyitems(items):
    """ci/gpu sets KVGATE_GPU_TESTS, so that a GPU which cannot be used fails them there."""
    if not os.environ.get("KVGATE_GPU_TESTS"):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a GPU: ci/gpu runs it"))
