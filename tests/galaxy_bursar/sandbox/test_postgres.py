import pytest
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import OperationalError

from tests.services.postgres import PostgresServer


@pytest.mark.service
def test_a_commit_survives_a_crash(open_tmp_path):
    with PostgresServer(open_tmp_path) as server:
        engine = create_engine(server.create_database("books"), poolclass=NullPool)
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE kept AS SELECT 42 AS answer")
        server.restart(immediate=True)
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT answer FROM kept").scalar() == 42
            assert connection.exec_driver_sql("SHOW fsync").scalar() == "on"
    with pytest.raises(OperationalError, match="refused"):
        engine.connect()


def test_a_wrong_password_is_refused(postgres):
    url = make_url(postgres.create_database()).set(password="wrong")
    with pytest.raises(OperationalError, match="password authentication failed"):
        create_engine(url, poolclass=NullPool).connect()
