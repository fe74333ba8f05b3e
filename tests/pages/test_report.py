"""The report, in each browser and at each width."""

import re
from itertools import product
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from tests import mishaps
from tests.builders import amounts, config, job, node, nodes, pod, queue, reservation
from tests.cli.terminal import Terminal
from tests.live import eventually
from tests.pages.browser import BROWSERS, SCREENS

pytestmark = pytest.mark.slow

lahar = Terminal()
EXAMPLE = Path(__file__).parents[2] / "examples" / "shared-cluster"
MARKUP = "<b>x&amp;<img>{{1+1}}"
LABELS = ".timeline .textpoint text"


@pytest.fixture(params=product(BROWSERS, SCREENS), ids="-".join)
def browser(request, browser_named):
    name, screen = request.param
    return browser_named(name).use(SCREENS[screen])


@pytest.fixture
def laptop(browser_named):
    """For what is the same in every browser."""
    return browser_named("chromium").use(SCREENS["laptop"])


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Its report's address, and what the same command printed."""
    path = tmp_path_factory.mktemp("report") / "out.html"
    return path.as_uri(), lahar("simulate --report", path, EXAMPLE)


def report(browser, line, *more):
    lahar(f"{line} --report out.html", *more)
    return browser.open(Path("out.html").resolve().as_uri())


def printed_table(output, head):
    titles, *rows = output[output.index(head) :].partition("\n\n")[0].splitlines()
    columns = re.split(r"\s{2,}", titles.strip())
    return [dict(zip(columns, re.split(r"\s{2,}", row.strip()), strict=True)) for row in rows]


def ticks(browser):
    browser.point_at(".timeline")
    return eventually(lambda: browser.texts(".timeline .xtick"))


def test_it_opens_with_the_answers_and_has_the_figures_of_the_command_line(browser, example):
    address, output = example
    browser.open(address)

    never, ablation, *_ = browser.texts("#longest li")
    assert re.match(r"12h30m\+ too-wide cannot fit", never)
    assert re.match("7h ablation no room .* held for default/pretrain", ablation)
    assert re.match("24.2 sweep to distill", browser.texts("#lost li")[0])
    assert any(re.match("27.3 Held for pretrain", each) for each in browser.texts("#idle li"))
    assert browser.evaluate("longest.getBoundingClientRect().top") < browser.screen.height / 2

    columns = ("Job", "Queue", "GPUs", "Submitted", "Waited", "Ended")
    assert [[*map(row.get, columns), row["Evicted pods"]] for row in browser.rows("#jobs")] == [
        [*(row[title.upper()] for title in columns), row["EVICTED"].replace("-", "0")]
        for row in printed_table(output, "JOB")
    ]
    assert [list(row.values()) for row in browser.rows("#waits")] == [
        list(row.values()) for row in printed_table(output, "WAITS")
    ]
    assert re.search("nvidia.com/gpu (.+%)", output)[1] in browser.texts(".tiles")[0]
    browser.assert_sound()


def test_a_job_is_found_told_and_zoomed_to_by_pointer_and_by_keyboard(browser, example):
    whole = ticks(browser.open(example[0]))

    browser.tap("#jobs th button", "Waited")
    assert browser.column("#jobs", "Job")[:3] == ["too-wide", "ablation", "pretrain"]
    browser.tap(LABELS, "ablation")
    assert browser.texts("#story h2") == ["ablation"]
    assert re.search("Waits from 1h to 8h .* held .* Runs 1 pod", browser.texts("#story")[0])
    browser.tap("#story button", "Close")
    assert ticks(browser) == whole

    browser.element("#jobs input").send_keys("VISION sw")
    browser.press(*[Keys.TAB] * 11, Keys.ENTER)
    story = browser.texts("#story li")
    assert re.match("3 pods evicted at 10h.* reclaim.* Loses 24.2 GPU-hours to distill", story[3])
    assert browser.evaluate("story.getBoundingClientRect().top") < 60
    assert "0s" not in ticks(browser)
    browser.assert_sound()
    browser.press(Keys.ESCAPE)
    assert browser.evaluate("text(document.activeElement)") == "sweep"

    browser.element("#timeline [role=group]").send_keys("+", "+", Keys.ARROW_RIGHT)
    assert all(re.fullmatch(r"\d+h(\d+m)?", each) for each in ticks(browser) if each != "0s")
    assert "0s" not in ticks(browser)
    browser.tap(".controls button", "All")
    assert ticks(browser) == whole


def test_a_comparison_is_by_queue_and_a_starved_queue_is_not_green(browser, files):
    long = f"old-{MARKUP}-volcano-scheduler.conf"
    configs = files(long, mishaps.RECLAIM), files("plain.conf", mishaps.PLAIN)
    report(browser, "compare --until 12h", *configs, files("work.json", mishaps.STARVE))

    if browser.screen.touch:
        table = browser.element("#by-queue table", "queue b")
        rows = browser.evaluate("[...arguments[0].rows].map((r) => [...r.cells].map(text))", table)
        figures = {name: tuple(cells) for name, *cells in rows}
    else:
        first, second = [row for row in browser.rows("#by-queue") if row["Jobs of"] == "queue b"]
        figures = {name: (first[name], second[name]) for name in first}
    assert (figures["Never started"], figures["Failed"]) == (("0", "2"), ("0", "0"))
    assert figures["Mean wait"] == ("40m20s", "0s")
    assert "0s" not in browser.texts('[data-gain="1"]')
    assert "plain.conf leaves jobs of queue b unstarted" in browser.texts("#by-queue .notice")[0]

    browser.tap("#changes a", "never starts")
    assert browser.texts("nav [aria-pressed=true]") == ["plain.conf"]
    assert "Still waiting at the end" in browser.texts("#story")[0]
    browser.tap("nav button", long)
    assert "Completed at 3h" in browser.texts("#story")[0]
    browser.assert_sound()


def test_markup_stays_text_and_long_names_are_told_apart(browser, files):
    closing, cloud = "</script><!--<img>", "ip-10-0-{}-17.us-west-2.compute.internal"
    files(
        "work.json",
        [node(cloud.format(n), gpus=8, taints=[f"{closing}:NoSchedule"]) for n in (3, 12)],
        node("<b>node", gpus=8),
        pod("<b>pod", gpus=8, run_for=100),
        queue(f"queue{MARKUP}", capability=amounts(gpus=1)),
        pod(f"over{MARKUP}" + "-long" * 40, gpus=2, queue=f"queue{MARKUP}"),
        pod("kept-out", gpus=4, nodeSelector={"kubernetes.io/hostname": cloud.format(3)}),
        {"apiVersion": "example.com/v1", "kind": closing, "metadata": {"name": "unknown"}},
    )

    ticks(report(browser, "simulate work.json"))

    assert browser.texts(".timeline .ytick") == ["<b>node", "ip-10-0-3-17", "ip-10-0-12-17"]
    assert "<b>pod" in browser.texts(LABELS)
    assert f"queue{MARKUP}" in browser.column("#jobs", "Queue")
    assert closing in browser.texts("#warnings")[0]
    browser.tap("#jobs a", "kept-out")
    assert closing in browser.texts("#story")[0]
    assert not browser.find("img, td b, a b, tspan[style*=bold]")
    browser.assert_sound()


@pytest.mark.parametrize("name", BROWSERS)
def test_the_mouse_hovers_and_drags(browser_named, name, example):
    browser = browser_named(name).use(SCREENS["laptop"]).open(example[0])

    browser.point_at(LABELS, "detector").perform()
    assert "Runs on gpu-4 from 0s to 9h (9h)" in browser.texts("#tip")[0]
    assert len(browser.find(".timeline .point")) == 3, "a cross for each evicted pod"
    assert browser.find(".timeline pattern"), "holds are hatched"

    drag = browser.point_at(LABELS, "finetune").click_and_hold()
    drag.move_by_offset(60, 60).move_by_offset(60, 60).release().perform()
    eventually(lambda: "distill" not in browser.texts(LABELS))
    assert not browser.find("#story")


def test_a_swipe_over_the_chart_scrolls_the_page(browser_named, example):
    phone = browser_named("chromium").use(SCREENS["phone"]).open(example[0])
    whole, before = ticks(phone), phone.evaluate("scrollY")

    swipe = phone.point_at(".timeline").click_and_hold()
    swipe.move_by_offset(0, -80).move_by_offset(0, -80).release().perform()

    assert phone.evaluate("scrollY") > before + 100
    assert not phone.find("#story")
    assert ticks(phone) == whole


def test_lost_work_is_given_by_job_and_by_pod(laptop, files):
    conf = files("reclaim.conf", mishaps.RECLAIM)
    report(laptop, f"simulate --config {conf}", files("work.json", mishaps.RESTART))

    assert re.match("160.5 train to owner", laptop.texts("#lost li")[0])
    laptop.point_at(LABELS, "train").perform()
    assert "The pod loses 40.1 GPU-hours" in laptop.texts("#tip")[0]


def test_a_wait_from_before_a_snapshot_is_the_same_in_the_story_and_in_the_table(laptop, files):
    report(laptop, "simulate --until 1h", files("work.json", mishaps.SNAPSHOT))

    laptop.tap("#longest a", "stuck")

    assert "Waits from 2d before the start to 30m (2d)" in laptop.texts("#story")[0]
    assert laptop.column("#waits", "Longest")[0] == "2d"


def test_times_in_a_reason_are_those_of_the_run(laptop, files):
    window = reservation("repair", start=0, duration="90m")
    report(laptop, "simulate", files("work.json", nodes(1), window, job("a", cpu=1, run_for=9)))

    assert "for maintenance until 1h30m" in laptop.texts("#longest")[0]


def test_a_replay_is_shown_beside_its_record(laptop, files):
    text = "job_id,submission_time,duration,num_gpu,wait\n<b>训练,0,600,8,3600\n"
    report(laptop, "simulate", files("work.json", lahar("import csv - --nodes 1", stdin=text)))

    assert [(row["Jobs of"], row["Longest"]) for row in laptop.rows("#replay")] == [
        ("all jobs, recorded", "1h"),
        ("all jobs, Lahar", "0s"),
    ]
    assert laptop.column("#jobs", "Job") == ["<b>训练"]


def test_a_crowd_of_waiting_jobs_is_counted_and_listed(laptop, files):
    crowd = [pod(f"p{index}", gpus=8, run_for=100) for index in range(41)]
    report(laptop, "simulate --until 100s", files("work.json", nodes(1, gpus=8), crowd))

    laptop.point_at(".timeline .nsewdrag[data-subplot=xy2]").perform()
    assert laptop.texts("#tip")[0].startswith("40 jobs waiting at")
    laptop.pointer().click().perform()
    laptop.tap("#jobs button", "Show 15 more")

    assert laptop.column("#jobs", "Job") == [f"p{index}" for index in range(1, 41)]
    laptop.assert_sound()


@pytest.mark.parametrize(
    "objects",
    [
        pytest.param([queue("a")], id="no jobs and no nodes"),
        pytest.param([nodes(1), job("a", cpu=1), job("b")], id="no GPUs, and no time passes"),
    ],
)
def test_a_run_with_little_in_it_still_gives_a_page(laptop, files, objects):
    configs = files("a.conf", config()), files("b.conf", config("allocate"))
    report(laptop, "compare", *configs, files("work.json", objects))

    assert ticks(laptop)
    laptop.assert_sound()
