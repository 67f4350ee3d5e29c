import os

import pytest
from footage import montage
from hypothesis import HealthCheck, settings
from servers import S3, Kafka, Postgres

import reelpick
from reelpick.schemas.settings import Settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fault-events", type=int, default=1500, help="of the fault run; its full form has 10000")
    parser.addoption("--fault-seed", type=int, default=0)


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
def quick(own_environment):
    return reelpick.Detector("fast")


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    """A street, a cartoon and a man in a car, 3.2 s each. The histories of tests come from other seconds."""
    path = tmp_path_factory.mktemp("footage") / "mixed.mp4"
    return montage(path, [("street", 0.0, 3.2), ("cartoon", 2.0, 3.2), ("car", 0.8, 3.2)])


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(scope="session")
def kafka():
    with Kafka() as server:
        yield server


@pytest.fixture(scope="session", params=["embedded", "servers"])
def new_settings(request, tmp_path_factory):
    """Makes settings for new, empty storage: SQLite and a folder, or PostgreSQL and S3."""
    on_servers = request.param == "servers"
    postgres, s3 = (request.getfixturevalue(name) if on_servers else None for name in ("postgres", "s3"))

    def make(**more):
        places = {"database": postgres.new_database(), "files": s3.new_bucket()} if on_servers else {}
        return Settings(data=str(tmp_path_factory.mktemp("data")), **{"preset": "fast"} | places | more)

    return make
