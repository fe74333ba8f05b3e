"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "1"
down_revision = None


def upgrade() -> None:
    serial = BigInteger().with_variant(Integer, "sqlite")
    op.create_table(
        "lahar_recording",
        Column("id", Integer, primary_key=True, autoincrement=False),
        Column("cluster", Text),
        *_required(Double, "began seen_until"),
        *_required(Text, "versions"),
        *_required(BigInteger, "writes"),
    )
    op.create_table(
        "lahar_jobs",
        Column("serial", serial, primary_key=True),
        Column("uid", Text, nullable=False, unique=True),
        *_required(Integer, "source"),
        *_required(Text, "namespace name kind queue username priority_class"),
        *_required(BigInteger, "priority"),
        Column("time_limit", Double),
        *_required(Text, "gang"),
        *_required(Double, "submitted"),
        Column("closed", Double),
        Column("outcome", Text),
        Column("started", Double),
        Column("ended", Double),
    )
    op.create_index("lahar_jobs_by_end", "lahar_jobs", ["ended"])
    op.create_table(
        "lahar_pods",
        Column("uid", Text, primary_key=True),
        *_required(Text, "job namespace name task queue username node model"),
        *_required(Double, "gpus cpus"),
        *_required(Text, "shape"),
        *_required(Double, "created"),
        Column("started", Double),
        Column("ended", Double),
        Column("outcome", Text),
        Column("cause", Text),
        Column("exit_code", BigInteger),
    )
    op.create_index("lahar_pods_by_job", "lahar_pods", ["job"])
    op.create_index("lahar_pods_by_end", "lahar_pods", ["ended"])
    op.create_index(
        "lahar_pods_by_account",
        "lahar_pods",
        ["queue", "username", "namespace", "model", "started", "ended", "gpus", "cpus", "outcome"],
    )
    op.create_table(
        "lahar_changes",
        Column("serial", serial, primary_key=True),
        *_required(Text, "kind key"),
        *_required(Double, "time"),
        Column("manifest", Text),
    )
    op.create_index("lahar_changes_by_object", "lahar_changes", ["kind", "key", "serial"])
    op.create_index("lahar_changes_once", "lahar_changes", ["kind", "key", "time"], unique=True)
    op.create_table(
        "lahar_gaps", Column("started", Double, primary_key=True), *_required(Double, "ended")
    )


def _required(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]
