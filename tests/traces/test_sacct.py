"""`lahar import sacct`."""

import csv
import io

import pytest

from tests.builders import GPU
from tests.traces.importing import imported, jobs, lahar, refusal, replayed, said

SACCT = "sacct --nodes 2"
HEADER = "JobID|JobName|User|Partition|Submit|Start|End|Elapsed|Timelimit|State|AllocTRES|ReqTRES\n"
DAY = "2024-03-25T"
WIDE = "billing=64,cpu=64,gres/gpu:a100=16,gres/gpu=16,mem=500G,node=2"
SMALL = "cpu=4,gres/gpu=1,gres/gpumem=0,mem=62.50G,node=1"
LOG = HEADER + (
    f"10|训练|li|gpu|{DAY}08:00:00|{DAY}08:10:00|2024-03-26T10:13:04|1-02:03:04|UNLIMITED"
    f"|COMPLETED|{WIDE}|{WIDE}\n"
    f"10.batch|batch|||{DAY}08:10:00|{DAY}08:10:00|2024-03-26T10:13:04|1-02:03:04||COMPLETED"
    "|cpu=32,node=1|\n"
    f"10.0|python|||{DAY}08:10:01|{DAY}08:10:01|2024-03-26T10:13:04|1-02:03:03||COMPLETED|{WIDE}|\n"
    f'11_3|"a|b|ivan|debug|{DAY}09:00:00|2024-03-26T11:00:00|2024-03-26T12:00:20|01:00:20|01:00:00'
    f"|TIMEOUT|{SMALL}|{SMALL}\n"
    f"12|gone|li|gpu,debug|{DAY}10:00:00|None|{DAY}10:30:00|00:00:00|Partition_Limit"
    f"|CANCELLED by 1000||{SMALL}\n"
)


def row(job="1", start=f"{DAY}08:00:00", end=f"{DAY}09:00:00", state="COMPLETED", tres=SMALL):
    ran = start[0].isdigit() and start != end
    times = f"{DAY}08:00:00|{start}|{end}|0{int(ran)}:00:00|02:00:00"
    return f"{job}|x|li|gpu|{times}|{state}|{tres if ran else ''}|{tres}\n"


def test_jobs_are_read_without_their_steps():
    wide, small, gone = (found := jobs(SACCT, LOG)).values()

    assert list(found) == ["训练-10", '"a|b-11_3', "gone-12"]
    assert wide == {
        "submit-at": 0,
        "run-for": 93784,
        "user": "li",
        "queue": "gpu",
        "model": "a100",
        "pods": [(2, {GPU: "8", "cpu": "32", "memory": "250Gi"})],
        "recorded": {"version": 1, "wait": 600, "outcome": "completed", "turnaround": 94384},
    }
    assert (small["submit-at"], small["time-limit"], small["exit-code"]) == (3600, 3620, "1")
    assert small["pods"] == [(1, {GPU: "1", "cpu": "4", "memory": "64000Mi"})]
    assert (gone["queue"], gone["delete-at"], gone["recorded"]["wait"]) == ("gpu", 9000, None)


def test_a_replay_shows_the_record_beside_the_simulation():
    summary = replayed(SACCT, LOG)["summary"]

    facts = ("jobs", "neverStarted", "failed", "max")
    assert [summary["recorded"]["waits"][key] for key in facts] == [3, 1, 1, 26 * 3600]
    assert [summary["replayed"]["waits"][key] for key in facts] == [3, 1, 1, 93784 - 3600]
    assert summary["recorded"]["waitsByQueue"]["gpu"]["mean"] == 600

    table = lahar("simulate -", stdin=lahar(f"import {SACCT} -", stdin=LOG))
    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert "训练-10 gpu Completed 16 0s 0s 1d2h - 10m" in lines
    assert lines[lines.index("queue gpu recorded 2 1 0 0 10m 10m 10m 10m") + 1] == (
        "Lahar 2 1 0 0 0s 0s 0s 0s"
    )


def test_the_record_is_cut_where_the_replay_is():
    waits = replayed(SACCT, LOG, "--until", "2h")["summary"]["recorded"]["waits"]

    assert (waits["started"], waits["waiting"], waits["failed"], waits["max"]) == (1, 2, 0, 600)


def through_a_spreadsheet(text, delimiter):
    out = io.StringIO()
    rows = [line.split("|") for line in text.replace('"a|b', "ab").splitlines()]
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue().replace("\n10.0", "\n10").replace(DAY, "25.03.2024 ")


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text.replace("\n", "|\n"), id="-p"),
        pytest.param(lambda text: f"$ sacct -P -o JobID,Submit\n{text}\n\n", id="with its command"),
        pytest.param(lambda text: text + text, id="overlapping exports"),
        pytest.param(lambda text: text.replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
        pytest.param(lambda text: through_a_spreadsheet(text, ","), id="commas"),
        pytest.param(lambda text: through_a_spreadsheet(text, ";"), id="semicolons"),
    ],
)
def test_the_output_reads_the_same_however_it_was_saved(save):
    assert list(jobs(SACCT, save(LOG)).values()) == list(jobs(SACCT, LOG).values())


@pytest.mark.parametrize(
    ("columns", "cells", "pods", "model"),
    [
        (
            "AllocTRES",
            "cpu=5,gres/gpu=3,node=2",
            [(1, {GPU: "2", "cpu": "3"}), (1, {GPU: "1", "cpu": "2"})],
            None,
        ),
        ("AllocTRES", "gres/gpu:a=1,gres/gpu:b=1", [(1, {GPU: "2"})], None),
        ("AllocTRES", "cpu=2K,node=1K", [(1024, {"cpu": "2"})], None),
        ("NNodes|NCPUS|ReqMem", "2|8|1Gc", [(2, {"cpu": "4", "memory": "4Gi"})], None),
        ("NNodes|ReqGRES|ReqMem", "2|gpu:v100:4|8Gn", [(2, {GPU: "4", "memory": "8Gi"})], "v100"),
        ("NNodes|AllocGRES", "2|gpu:4", [(2, {GPU: "2"})], None),
    ],
    ids=str,
)
def test_a_job_is_a_pod_on_each_of_its_nodes(columns, cells, pods, model):
    text = f"JobID|Submit|ElapsedRaw|TimelimitRaw|{columns}\n7|1711353600|60|90|{cells}\n"

    job = jobs(SACCT, text)["job-7"]

    assert (job["pods"], job["model"], job["run-for"], job["time-limit"]) == (pods, model, 60, 5400)


def test_jobs_that_had_not_ended_or_begun_are_replayed_as_far_as_the_record_goes():
    text = HEADER + row("1", end="Unknown", state="RUNNING")
    text += row("2_[1-3:2,7]", "Unknown", "Unknown", "PENDING")
    text += row("3", f"{DAY}08:20:00", f"{DAY}08:20:00", "CANCELLED by 0")
    text += row("4_[1-900%2]", "Unknown", "Unknown", "PENDING")

    found = jobs(SACCT, text)

    assert {
        name: (job["recorded"]["outcome"], job.get("delete-at")) for name, job in found.items()
    } == {
        "x-1": ("running", None),
        **dict.fromkeys(("x-2_1", "x-2_3", "x-2_7"), ("waiting", 3600)),
        "x-3": ("cancelled", 1200),
    }
    assert "1 row(s), the first on line 5, are arrays that never ran" in said(SACCT, text)


def test_a_job_arrives_when_its_dependencies_let_it():
    text = (
        "JobID|Submit|Eligible|Start|Elapsed|State|ReqTRES\n"
        f"1|{DAY}08:00:00|{DAY}08:00:00|{DAY}08:00:00|01:00:00|COMPLETED|cpu=1\n"
        f"2|{DAY}08:00:00|{DAY}09:00:00|{DAY}09:00:05|01:00:00|COMPLETED|cpu=1\n"
        f"3|{DAY}08:00:00|Unknown|Unknown|00:00:00|PENDING|cpu=1\n"
    )

    arrivals = [(job["submit-at"], job["recorded"]["wait"]) for job in jobs(SACCT, text).values()]

    assert arrivals == [(0, 0), (3600, 5)]
    assert "line 4, were never eligible" in said(SACCT, text)


def test_each_run_of_a_requeued_job_is_replayed():
    again = row().replace("T08:", "T10:").replace("T09:", "T11:")

    report = replayed(SACCT, HEADER + row(state="REQUEUED") + again)

    assert [(run["start"], run["end"]) for run in report["runs"]] == [(0, 3600), (7200, 10800)]


def test_queues_may_be_accounts_and_large_priorities_keep_their_order():
    text = "JobID|Partition|Account|Priority|Submit|Elapsed|AllocTRES\n" + "".join(
        f"{n}|gpu|Team A|{4294901000 + n}|{DAY}08:00:00|00:01:00|gres/gpu=8\n" for n in (1, 2)
    )

    report = replayed("sacct --nodes 1 --queue-by account", text)

    assert [(job["queue"], job["started"]) for job in report["jobs"]] == [
        ("team-a", 60),
        ("team-a", 0),
    ]


def test_nodes_are_as_stated_and_a_cluster_smaller_than_the_real_one_is_pointed_out():
    line = "sacct --nodes A100=1,h100=2 --gpus-per-node 4 --cpus-per-node 32 --memory-per-node 1Ti"

    nodes = [each for each in imported(line, LOG) if each["kind"] == "Node"]

    models = [node["metadata"]["labels"]["nvidia.com/gpu.product"] for node in nodes]
    assert models == ["a100", "h100", "h100"]
    assert nodes[0]["status"]["allocatable"] == {
        "cpu": "32",
        "memory": "1Ti",
        GPU: "4",
        "pods": "110",
    }
    assert "1 job(s) are too large for these nodes: 训练-10" in said(line, LOG)
    assert f"really held 16 {GPU} at once, and these nodes have 12" in said(line, LOG)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (row(), "there is no header line; make the file with: sacct -a -P"),
        ("JobID  JobName  State\n-----  -------  -----\n", "parted by spaces"),
        ("JobID|JobName|AllocCPUS|State\n1|a|1|FAILED", "has no Submit and no Elapsed; make"),
        (HEADER + row(state="DONE?"), "line 2: State: 'DONE?'"),
        (HEADER + row(tres="cpu=4,gres/gp+"), "line 2: AllocTRES: 'gres/gp+'"),
        (HEADER + row(job="1.2E+07x y"), "line 2: JobID"),
        (HEADER + row().replace("|01:00:00", "|0,041667"), "Elapsed: '0,041667' has no known unit"),
        (HEADER + row().replace("|02:00:00", "|2:00"), "Timelimit: '2:00' may be hours or minutes"),
        (HEADER + row().replace(f"{DAY}08:00:00", "45376.33"), "Submit: '45376.33' is not a date"),
        (HEADER + row(start=f"{DAY}01:00:00"), "line 2: the job starts before it is submitted"),
        (HEADER + row()[:40], "line 2: it has 6 cells, and the header has 12"),
        (HEADER + row("1.batch"), "no job that can be replayed; 1 row(s), the first on line 2"),
        (HEADER + row("1_[0-99999999]", "None", state="PENDING"), "limit of 1,000,000 pods"),
    ],
    ids=lambda value: "" if "|" in value or "\n" in value else value,
)
def test_what_cannot_be_read_is_refused_with_its_cause(text, message):
    assert message in refusal(SACCT, text)
