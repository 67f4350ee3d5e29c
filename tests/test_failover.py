"""PostgreSQL's primary turns into a standby, simulated by sessions that are read-only."""

from contextlib import ExitStack

import psycopg
from servers import Postgres
from sites import Site

from reelpick.schemas.settings import Settings
from reelpick.storage.store import Store


def test_writes_work_again_after_one_refusal(postgres, tmp_path):
    site = Site(Settings(database=postgres.new_database(), files=str(tmp_path), preset="fast"))
    site.store.database.close()
    with ExitStack() as pool:
        for _ in range(8):
            pool.enter_context(site.store.database.read()).exec_driver_sql("SET default_transaction_read_only = on")
    assert [site.api.delete("/v1/users/u").status_code for _ in range(10)] == [503] + [204] * 9


def test_of_several_hosts_the_one_that_takes_writes_is_chosen(postgres, tmp_path):
    name = postgres.new_database().rpartition("/")[2]
    with Postgres() as standby:
        with psycopg.connect(standby.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
            connection.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        for hosts in (
            f"host=127.0.0.1:{standby.port}&host=127.0.0.1:{postgres.port}",
            f"host=127.0.0.1,127.0.0.1&port={standby.port},{postgres.port}",
        ):
            store = Store.create(Settings(database=f"postgresql://reelpick@/{name}?{hosts}", files=str(tmp_path)))
            assert store.notes.secret(hosts)
