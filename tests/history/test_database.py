"""The database itself: its URL, its schema, what it never holds, and what leaves it."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, text

from lahar.api.errors import InputError
from lahar.history import database as module
from lahar.history import retention, schema
from lahar.history.database import Database
from lahar.history.writing import begin
from lahar.sandbox.process import free_port
from lahar.sim.inputs.timeline import EPOCH
from tests.builders import config, job, node, pod, workload
from tests.history.recording import gpu_hours, jobs, lahar, record_simulation, replay
from tests.history.test_accounting import configured


def test_the_migrations_make_the_tables_that_the_code_uses(any_database):
    with Database(any_database) as database:
        database.migrate(create=True)
        with database.reading() as connection:
            options = {"version_table": schema.VERSION_TABLE}
            context = MigrationContext.configure(connection, opts=options)
            assert compare_metadata(context, schema.metadata) == []


def test_a_later_release_migrates_whole_or_not_at_all(any_database, tmp_path, monkeypatch):
    record_simulation(any_database, node("n", gpus=8), job("a", gpus=8, run_for="1h"))
    folder = shutil.copytree(module.MIGRATIONS, tmp_path / "migrations")
    head = f"from alembic import op\nrevision = '{schema.VERSION + 1}'\n"
    head += f"down_revision = '{schema.VERSION}'\n"
    body = "def upgrade():\n    op.execute('CREATE TABLE added (id integer)')\n"
    with monkeypatch.context() as later, Database(any_database) as database:
        later.setattr(module, "MIGRATIONS", folder)
        later.setattr(schema, "VERSION", schema.VERSION + 1)
        (folder / "versions/next.py").write_text(f"{head}{body}    op.execute('nonsense')\n")
        assert "nonsense" in lahar.error("usage --database", any_database)
        with database.reading() as connection:
            assert not inspect(connection).has_table("added")

        (folder / "versions/next.py").write_text(head + body)
        assert gpu_hours(any_database, "") == {"": 8}
        with database.reading() as connection:
            assert inspect(connection).has_table("added")

    assert "upgrade Lahar" in lahar.error("usage --database", any_database)


def test_a_database_of_version_1_stays_readable(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(Path(__file__).with_name("history-1.sql").read_text())

    assert gpu_hours(database, "queue,user,model") == {"x/ann/H100": 16}
    assert replay(database)["jobs"]["train"]["finished"] == 7200


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("postgresql://u:hunter2@{closed}/db", "postgresql://u@{closed}/db: connection failed"),
        ("postgres://u@{closed}/db?password=hunter2", "connection failed"),
        ("postgresql://u:hunter2@{closed}/db?hunter2=1", "invalid connection option"),
        ("postgresql://u:a@hunter2@{closed}/db", "write each @ in the password as %40"),
        ("postgresql://u:a@hunter2/x?y@{closed}/db", "write each @ in the password as %40"),
        ("postgresql://{closed}/db?password=a@hunter2", "write each @ in the password as %40"),
        ("postgresql://u:hunter2/db", "expected a file's path"),
        ("postgresql:/u:hunter2@{closed}/db", "expected a file's path"),
        ("host=db password=hunter2", "expected a file's path"),
        ("mysql://u:hunter2@{closed}/db", "mysql is not supported"),
        ("sqlite://history.db", "expected sqlite:///"),
        ("absent.db", "absent.db: there is no such file"),
        ("notes.txt", "notes.txt: file is not a database"),
        ("empty.db", "empty.db: it holds no history"),
    ],
)
def test_a_bad_location_is_named_without_its_password(location, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"notes.txt": "These are somebody's notes.\n" * 9, "empty.db": ""}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    closed = f"127.0.0.1:{free_port()}"

    error = lahar.error("usage --database", location.format(closed=closed))

    assert cause.format(closed=closed) in error
    assert "hunter2" not in error
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == files


def test_one_database_holds_one_cluster_or_one_simulation(any_database):
    with Database(any_database) as database:
        begin(database, "one", 0)
        with pytest.raises(InputError, match="another cluster's history"):
            begin(database, "other", 0)
    error = lahar.error("simulate - --database", any_database, stdin=json.dumps(node("n")))
    assert "it holds a cluster's history" in error


def test_no_command_env_image_or_foreign_annotation_is_stored(database):
    secret = {"command": ["hunter2"], "args": ["hunter2"], "image": "hunter2"}
    secret["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    marks = {"annotations": {"example.com/token": "hunter2"}}
    ssh = {"plugins": {"svc": ["--publish-not-ready-addresses=true"]}}
    record_simulation(
        database,
        configured(config() + "metrics: {password: hunter2}\n"),
        node("n", **marks),
        job("a", container=secret, pod_annotations=marks["annotations"], spec=ssh, **marks),
        pod("b", container=secret, volumes=[{"name": "v", "secret": {"secretName": "hunter2"}}]),
        workload("Job", "c", container=secret, **marks),
    )

    assert len(jobs(database)) == 3
    assert b"hunter2" not in Path(database).read_bytes()


def test_what_ended_before_the_cutoff_goes_and_the_rest_still_replays(any_database, monkeypatch):
    monkeypatch.setattr(retention, "_AT_ONCE", 2)
    sizes = [node("n", gpus=gpus, at=at) for gpus, at in ((4, 0), (8, "1h"), (16, "5h"))]
    old = [job(f"old-{index}", gpus=1, run_for="1h") for index in range(3)]
    work = [*old, job("across", gpus=1, run_for="4h"), job("new", gpus=4, run_for="1h", at="3h")]
    record_simulation(any_database, sizes, node("gone", delete_at="1h"), work)

    with Database(any_database) as database:
        while not retention.remove_before(database, EPOCH + 7200):
            pass
        with database.reading() as connection:
            nodes = select(schema.changes.c.time - EPOCH).where(text("kind = 'Node'"))
            assert sorted(connection.scalars(nodes)) == [3600, 18000]

    assert list(jobs(any_database, "--since=2026-01-01")) == ["across", "new"]
    assert {n: job["started"] for n, job in replay(any_database)["jobs"].items()} == {
        "across": 0,
        "new": 3600,
    }
