"""`lahar import csv`, and what all tables share."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lahar.api.errors import InputError
from lahar.sim.inputs.files import Inputs
from lahar.sim.inputs.traces.dates import DateOptions
from lahar.sim.inputs.traces.general import read_csv
from lahar.sim.inputs.traces.replay import workload
from lahar.sim.simulation import Simulation
from tests.builders import GPU
from tests.traces.importing import imported, jobs, lahar, refusal, replayed, said

HEADER = "job_id,submission_time,duration,num_gpu"


def test_with_no_optional_column_it_is_an_itp_trace():
    text = f"{HEADER}\na,5,600,16\nb,70.5,60,1\n"

    assert imported("csv --nodes 3", text) == imported("itp --nodes 3", text)


def test_the_optional_columns_reach_the_scheduler():
    text = (
        f"{HEADER},queue,user,model,priority,limit\n"
        "first,0,100,8,视觉,Анна,H100,0,2m\n"
        "low,1,100,8,视觉,Анна,h100,-1,\n"
        "high,2,100,8,视觉,bo,H100,5,UNLIMITED\n"
        "other,3,100,8,Speech Lab,bo,Tesla V100,,1-00:00:00\n"
    )

    report = replayed("csv --nodes 2", text)

    assert [(job["queue"], job["started"]) for job in report["jobs"]] == [
        ("视觉", 0),
        ("视觉", 200),
        ("视觉", 100),
        ("speech-lab", 3),
    ]
    assert (report["warnings"], report["summary"]["recorded"]) == ([], None)
    assert [
        (job["user"], job["model"], job.get("time-limit")) for job in jobs("csv", text).values()
    ] == [
        ("Анна", "H100", 120),
        ("Анна", "H100", None),
        ("bo", "H100", None),
        ("bo", "Tesla-V100", 86400),
    ]


def test_nodes_are_shared_among_models_by_gpu_time():
    text = f"{HEADER},model\na,0,300,8,A\nb,0,100,8,B\nc,0,1,16,C\n"

    assert "on 6 A and 2 B and 2 C node(s)" in said("csv --nodes 10", text)
    assert "2 is too few for the GPU models A, B, C" in refusal("csv --nodes 2", text)
    assert "jobs ask for C, but no node" in refusal("csv --nodes a=1,b=1", text)


def test_starts_and_ends_give_durations_and_the_record():
    text = (
        "Name;Submitted;Started;Ended;GPUs;Status\n"
        "a;25.03.2024 08:00;25.03.2024 08:30;25.03.2024 09:30;12;Failed\n"
        "b;25.03.2024 08:01;;25.03.2024 08:11;0;Killed\n"
    )

    a, b = jobs("csv", text).values()

    assert (a["run-for"], a["pods"], a["recorded"]["wait"]) == (3600, [(2, {GPU: "6"})], 1800)
    assert (b["delete-at"], b["pods"], b["recorded"]["wait"]) == (660, [(1, {"cpu": "1"})], None)


@pytest.mark.parametrize("importer", ["csv", "itp"])
def test_names_in_any_script_are_kept_apart_and_shown(importer):
    names = ["训练-1", "推理-1", "обучение", "تدريب", "🚀", "é" * 80, "é" * 81, "x" * 60, "x" * 61]
    text = HEADER + "".join(f"\n{name},0,60,1" for name in names)

    table = lahar("simulate -", stdin=lahar(f"import {importer} -", stdin=text))

    assert [line.split()[:3] for line in table.splitlines()[1:10]] == [
        [name, "default", "Completed"] for name in names
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-03-12T23:00:00", "2024-03-13T13:30:00"),
        ("2024-03-12 23:00:00.000Z", "2024-03-13 19:00:00+05:30"),
        ("2024-03-12 18:00:00 -0500", "2024-03-13 13:30:00 +0000 UTC"),
        ("12/03/2024 23:00", "13/03/2024 13:30"),
        ("3/12/24 11:00 PM", "3/13/24 1:30:00 pm"),
        ("12.03.2024 23:00", "13.03.2024 13:30"),
        ("2024/3/12 23:00", "2024年3月13日 13:30"),
        ("12 Mar 2024 23:00", "March 13, 2024, 13:30"),
        ("Tue Mar 12 23:00:00 2024", "Wed, 13 Mar 2024 13:30:00"),
        ("1710284400", "1710336600"),
        ("1710284400000", "1.7103366E12"),
        ("0", "14:30:00"),
        ("0s", "14h 30m"),
    ],
)
def test_times_are_read_in_any_usual_spelling(first, second):
    found = jobs("csv", f'{HEADER}\na,"{first}",1,1\nb,"{second}",1,1\n')

    assert [job["submit-at"] for job in found.values()] == [0, 14.5 * 3600]


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ("--dates day-first", 31 * 24),
        ("--dates month-first", 24),
        ("--dates day-first --timezone Europe/Berlin", 31 * 24 - 1),
    ],
)
def test_options_settle_what_dates_leave_open(options, hours):
    text = f"{HEADER}\na,03/03/2024 12:00,1,1\nb,03/04/2024 12:00,1,1\n"

    assert jobs(f"csv {options}", text)["b"]["submit-at"] == hours * 3600


@pytest.mark.parametrize(
    ("heading", "cells", "seconds"),
    [
        ("duration", ["1234,5", "1,500"], [1234.5, 1.5]),
        ("duration", ["1.234,5", "1.500"], [1234.5, 1500]),
        ("duration", ["1,234.5", "1,500"], [1234.5, 1500]),
        ("duration", ["1\N{NO-BREAK SPACE}234,5", "1'500"], [1234.5, 1500]),
        ("duration", ["\N{FULLWIDTH DIGIT NINE}0", "1,5 h"], [90, 5400]),
        ("duration", ["1 day, 2:03:04", "1-02"], [93784, 93600]),
        ("Duration (min)", ["2", "30s"], [120, 30]),
        ("duration_hours", ["0,5", "2"], [1800, 7200]),
    ],
    ids=str,
)
def test_numbers_are_read_by_the_marks_that_the_file_shows(heading, cells, seconds):
    text = f"job_id;submission_time;{heading};num_gpu\na;0;{cells[0]};1\nb;0;{cells[1]};1\n"

    assert [job["run-for"] for job in jobs("csv", text).values()] == seconds


@pytest.mark.parametrize(
    "text",
    [
        "Jobs, by user and queue\n\nGPUs\tJob ID\tRun time\tSubmit time\n2\ta\t60\t5\n\t\t\t\n",
        "```\n| job | submit | duration | gpus |\n|---|--:|---|---|\n| a | 5 | 60 | 2 |\n```",
        f"# exported\n{HEADER}\n# morning\n a , 5.0,6E1,2 GPUs,\n{HEADER}\n".encode("utf-8-sig"),
    ],
    ids=["a title and other headings", "Markdown", "comments and a repeated header"],
)
def test_the_table_is_found_among_what_surrounds_it(text):
    assert imported("csv", text) == imported("csv", f"{HEADER}\na,5,60,2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER},team\na,0,60,1,x", "these columns are not read: team"),
        (f"{HEADER},limit\na,0,7200,1,120", "line 2, ran for longer than their limit"),
        (f"{HEADER}\na,45376,60,1", "45376 may be seconds or a spreadsheet's date"),
    ],
    ids=["a column", "a limit", "a time"],
)
def test_what_is_doubtful_is_said(text, message):
    assert message in said("csv", text)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,01/02/2024,1,1", "line 2: submission_time: the dates do not show whether"),
        ("a,13/01/2024,1,1\nb,01/13/2024,1,1", "give --dates day-first or"),
        ("a,2024-02-30,1,1", "'2024-02-30' is not a date"),
        ("a,2024-02-03 10:00 CET,1,1", "is not a date"),
        ("a,2024-02-03 10:00Z,1,1\nb,2024-02-03 11:00,1,1", "line 3: submission_time: only some"),
        ("a,2024-02-03,1,1\nb,60,1,1", "'60' is seconds from the start, but the first time is a"),
        ("a,45376.333,1,1", "may be seconds or a spreadsheet's date"),
        ("a,20240325,1,1", "may be seconds or a date"),
        ("a,1.71028E+12,1,1", "has lost its last digits"),
        ('a,0,"1,500",1', "duration: '1,500' is not a plain number: it may mean 1.5 or 1500"),
        ("a,0,1:30,1", "may be hours or minutes"),
        ("a,0,,1", "line 2: duration"),
        ("a,0,#REF!,1", "line 2: duration: '#REF!'"),
        ("a,0,1,", "line 2: num_gpu: is empty"),
        ("a,0,1,0.5", "num_gpu: 0.5 is not a count"),
        ("a,0,1,1\na,0,1,1", "line 3: job_id: a is given twice"),
        ("a,0,1,1\nTotal,0,1,1", "a row of totals"),
        ("a,0,1e30,1", "above the limit"),
    ],
    ids=lambda value: "" if value.startswith("a,") else value,
)
def test_what_could_be_misread_is_refused_with_its_cause(rows, message):
    assert message in refusal("csv", f"{HEADER}\n{rows}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\na,0,1.500,1".replace(",", "\t"), "it may mean 1.5 or 1500"),
        (f"{HEADER},model\na,0,1,1,A100|H100", "'A100|H100' is a list"),
        (f"{HEADER},memory\na,0,1,1,64", "memory: '64' has no unit"),
        ("job_id,submission_time (ticks),duration,num_gpu\na,5,1,1", "the unit 'ticks'"),
        ("job_id,submission_time,gpus\na,5,1", "line 1: the header has no column duration"),
    ],
    ids=["tabs", "models", "memory", "a unit", "a column"],
)
def test_a_column_that_could_be_misread_is_refused(text, message):
    assert message in refusal("csv", text)


def test_a_file_that_is_not_unicode_text_is_refused_by_name():
    assert "line 2: this is not UTF-8" in refusal("csv", f"{HEADER}\n训练,0,1,1".encode("gbk"))
    assert "save it as CSV" in lahar.error("import csv jobs.xlsx")


CELLS = st.sampled_from(
    [
        "",
        "0",
        "1",
        "8",
        "1e99",
        "-1",
        "1,5",
        "é/%",
        "root",
        "9" * 70,
        "2024-03-25",
        "9999-12-31",
        ".",
    ]
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(
            f"{HEADER},queue,user,model,priority,limit,cpus,mem_gb,nodes,start,end,wait".split(",")
        ),
        CELLS,
        max_size=3,
    )
)
def test_a_row_is_an_error_or_a_job_that_the_simulator_takes(cells):
    row = dict.fromkeys(HEADER.split(","), "1") | cells
    trace = None
    with suppress(InputError):
        trace = read_csv("\t".join(row) + "\n" + "\t".join(row.values()), 8, DateOptions())
    if trace:
        inputs = Inputs()
        inputs.add(list(workload(trace.jobs)), "trace")
        Simulation(inputs).run(1)
