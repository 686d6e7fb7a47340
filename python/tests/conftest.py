import os

import pytest
from hypothesis import HealthCheck, settings

import tilewise

settings.register_profile(
    "tilewise",
    deadline=None,
    derandomize=True,
    max_examples=300,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("tilewise")


@pytest.fixture(scope="session", params=["cpu", "vulkan"])
def device(request):
    if request.param == "vulkan" and len(tilewise.devices()) == 1:
        assert not os.environ.get("TILEWISE_STRICT"), (
            "a strict run needs a Vulkan driver"
        )
        pytest.skip("there is no Vulkan driver")
    return request.param
