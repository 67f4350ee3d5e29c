import os

import pytest
from footage import montage
from hypothesis import HealthCheck, settings

import reelpick

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("REELPICK_")]:
            patch.delenv(name)
        patch.setenv("REELPICK_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def detector(own_environment):
    return reelpick.Detector()


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A street, a cartoon and a man in a car, 3.2 s each. The histories of tests come from other seconds."""
    path = tmp_path_factory.mktemp("footage") / "mixed.mp4"
    return montage(path, [("street", 0.0, 3.2), ("cartoon", 2.0, 3.2), ("car", 0.8, 3.2)])
