"""The tables, in the latest version. A change to them needs a file in `migrations/versions`.

Times are Unix seconds. Amounts are floats, as a manifest can ask for more than 64 bits hold.
"""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, Table, Text

VERSION = 1
VERSION_TABLE = "lahar_schema_version"

metadata = MetaData()
_SERIAL = BigInteger().with_variant(Integer, "sqlite")

recording = Table(
    "lahar_recording",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),  # there is one row
    Column("cluster", Text),  # the uid of the namespace kube-system; null for a simulation
    Column("began", Double, nullable=False),
    Column("seen_until", Double, nullable=False),
    Column("versions", Text, nullable=False),  # JSON: by kind, where its watch is to resume
    Column("writes", BigInteger, nullable=False),
)

jobs = Table(
    "lahar_jobs",
    metadata,
    Column("serial", _SERIAL, primary_key=True),  # orders the jobs of one second
    Column("uid", Text, nullable=False, unique=True),
    Column("source", Integer, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("username", Text, nullable=False),
    Column("priority_class", Text, nullable=False),
    Column("priority", BigInteger, nullable=False),
    Column("time_limit", Double),
    Column("gang", Text, nullable=False),
    Column("submitted", Double, nullable=False),
    Column("closed", Double),
    Column("outcome", Text),
    # These two follow from the job's pods, and are set with each write.
    Column("started", Double),
    Column("ended", Double),
    Index("lahar_jobs_by_end", "ended"),
)

pods = Table(
    "lahar_pods",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("job", Text, nullable=False),
    Column("namespace", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("task", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("username", Text, nullable=False),
    Column("node", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("gpus", Double, nullable=False),
    Column("cpus", Double, nullable=False),
    Column("shape", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("ended", Double),
    Column("outcome", Text),
    Column("cause", Text),
    Column("exit_code", BigInteger),
    Index("lahar_pods_by_job", "job"),
    Index("lahar_pods_by_end", "ended"),
    # It has all that `usage` reads, in the order of its groups, which spares SQLite a sort.
    Index(
        "lahar_pods_by_account",
        *("queue", "username", "namespace", "model"),
        *("started", "ended", "gpus", "cpus", "outcome"),
    ),
)

changes = Table(
    "lahar_changes",
    metadata,
    Column("serial", _SERIAL, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("time", Double, nullable=False),
    Column("manifest", Text),
    Index("lahar_changes_by_object", "kind", "key", "serial"),
    Index("lahar_changes_once", "kind", "key", "time", unique=True),
)

gaps = Table(
    "lahar_gaps",
    metadata,
    Column("started", Double, primary_key=True),
    Column("ended", Double, nullable=False),
)
