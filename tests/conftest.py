"""A real PostgreSQL server for the session, and a database of its own for each test."""

import gzip
import os
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import darm_pg
from darm_pg.demo.programs import find_programs
from darm_pg.demo.server import PrivateServer

QUICK_SETTINGS = {"fsync": "off", "full_page_writes": "off", "shared_buffers": "32MB"}


def has_server_programs():
    try:
        return bool(find_programs())
    except darm_pg.DarmError:
        return False


@pytest.fixture(scope="session")
def server_dsn():
    """A superuser's DSN. Under xdist each worker starts its own server, unless DARM_TEST_DSN names one."""
    if given := os.environ.get("DARM_TEST_DSN"):
        yield given
    elif (image := os.environ.get("DARM_TEST_IMAGE")) or not has_server_programs():
        from testcontainers.postgres import PostgresContainer

        # The client programs of the tests, such as pg_dump, must not be older than the server.
        with PostgresContainer(image or "postgres:14", driver=None) as container:
            yield container.get_connection_url()
    else:
        with PrivateServer(QUICK_SETTINGS) as server:
            yield server.dsn


@pytest.fixture(scope="session")
def new_database(server_dsn):
    """`with new_database() as dsn:` creates a database and drops it afterwards."""

    def administer(statement, *names):
        with psycopg.connect(server_dsn, autocommit=True) as admin:
            admin.execute(sql.SQL(statement).format(*map(sql.Identifier, names)))

    @contextmanager
    def created(template="template0", encoding="'UTF8'"):
        name = f"darm_test_{uuid.uuid4().hex[:12]}"
        administer("CREATE DATABASE {} TEMPLATE {} ENCODING " + encoding, name, template)
        try:
            yield make_conninfo(server_dsn, dbname=name)
        finally:
            administer("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)

    return created


@pytest.fixture
def empty_dsn(new_database):
    """A fresh database with nothing in it."""
    with new_database() as dsn:
        yield dsn


@pytest.fixture(scope="session")
def installed_template(new_database):
    with new_database() as dsn:
        with darm_pg.connect(dsn) as client:
            client.install()
        yield conninfo_to_dict(dsn)["dbname"]


@pytest.fixture
def dsn(new_database, installed_template):
    """A fresh database with the darm schema installed, and nothing else."""
    with new_database(installed_template) as dsn:
        yield dsn


@pytest.fixture
def conn(dsn):
    with psycopg.connect(dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture
def darm(dsn):
    with darm_pg.connect(dsn) as client:
        yield client


@pytest.fixture
def released(empty_dsn):
    """A connection and a client to a database that 0.1.0 wrote."""
    with psycopg.connect(empty_dsn) as conn:
        conn.execute(gzip.decompress((Path(__file__).parent / "dumps" / "0.1.0.sql.gz").read_bytes()))
    with psycopg.connect(empty_dsn, autocommit=True) as conn, darm_pg.connect(empty_dsn) as darm:
        yield conn, darm
