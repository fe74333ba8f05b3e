"""`lahar import swf`."""

import pytest

from tests.traces.importing import imported, jobs, refusal, replayed, said

SWF = "swf --processors 8"


def line(job=1, submit=0, wait=5, run=60, given=8, asked=8, limit=90, status=1, user=3, queue=-1):
    fields = job, submit, wait, run, given, 12.5, -1, asked, limit, -1, status, user, 1, -1, queue
    return " ".join(map(str, fields)) + " -1 -1 -1\n"


LOG = "; MaxNodes: 2\n; MaxProcs: 8\n;\n" + line() + line(2, 10, 100, 95, 4, -1, status=0, queue=2)


def test_a_job_is_one_pod_in_its_users_namespace():
    report = replayed("swf", LOG)

    assert [(j["job"], j["queue"], j["started"], j["outcome"]) for j in report["jobs"]] == [
        ("user-3/j1", "default", 0, "completed"),
        ("user-3/j2", "queue-2", 60, "failed"),
    ]
    assert [run["requests"]["cpu"] for run in report["runs"]] == [8000, 4000]
    assert [report["summary"][side]["waits"]["mean"] for side in ("recorded", "replayed")] == [
        52.5,
        25,
    ]


@pytest.mark.parametrize(
    ("limits", "expected"),
    [("declared", [90, 95]), ("none", [None, None]), ("exact", [60, 95]), ("2", [120, 190])],
)
def test_limits_are_the_logs_but_never_below_the_run_time(limits, expected):
    assert [
        job.get("time-limit") for job in jobs(f"swf --limits {limits}", LOG).values()
    ] == expected


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda text: text.replace(" ", "\t").replace("\n", "\r"), id="tabs"),
        pytest.param(lambda text: text.replace(" ", ", "), id="commas"),
        pytest.param(lambda text: text.replace(" ", ";").replace(".", ","), id="semicolons"),
        pytest.param(
            lambda text: f"Log of 2024\njob submit wait\n{text}".encode("utf-16"), id="titles"
        ),
    ],
)
def test_the_log_reads_the_same_however_it_was_saved(save):
    assert imported(SWF, save(LOG)) == imported(SWF, LOG)


def test_parts_cancellations_and_unknown_values():
    text = line(1, run=30, status=2) + line(1, run=20, status=4)
    text += line(2, run=70) + line(2, run=30, status=2) + line(2, run=40, status=3)
    text += line(3, submit=7, run=-1, given=-1, status=5) + line(4, wait=-1, limit=-1, user=-1)
    text += line(5, run=-1)

    found = jobs(SWF, text)

    assert [(name, job["run-for"]) for name, job in found.items()] == [
        ("j1", 50),
        ("j2", 70),
        ("j3", 90),
        ("j4", 60),
    ]
    assert (found["j1"]["exit-code"], found["j3"]["delete-at"]) == ("1", 12)
    assert (found["j3"]["recorded"]["wait"], found["j4"]["recorded"]) == (None, None)
    assert "1 row(s), the first on line 8, give no submit time, run time" in said(SWF, text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("; Version: 2.2\n", "there is no job's line"),
        ("1 0 5 60\n", "line 1: it has 4 fields"),
        ("about " + line(), "line 1: it has 19 fields"),
        (line() + line(2)[:20], "line 2: it has 8 fields"),
        (line(run="NaN"), "line 1: field 4: 'NaN'"),
        (line(status=9), "field 11 a status"),
        (line() + line(), "line 2: job 1 is given twice"),
        (line(), "give --processors"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_bad_log_is_refused_with_its_line(text, message):
    assert message in refusal("swf", text)
