// The report: which run and job are chosen, the answers at its top, and its tables.

const {computed, nextTick, ref, shallowRef, watch} = Vue;

const report = JSON.parse(document.getElementById("data").textContent);
for (const run of report.runs) run.jobs.forEach((job, index) => (job.index = index));

const MOST_ANSWERS = 5;
const IDLE = {
  held: "held for",
  starting: "kept for the start of",
  unavailable: "on nodes that were cordoned or down",
  reserved: "unused in reservation",
  quota: "while quota stopped jobs of queue",
  nodes: "too few, or on the wrong nodes, for",
  unwanted: "with no job waiting that could use them",
};

// The address names the run and the job, so that a story can be linked to, and Back works.
const address = ref(location.hash);
addEventListener("hashchange", () => (address.value = location.hash));
const inAddress = (name) => computed(() => new URLSearchParams(address.value.slice(1)).get(name));
const runInAddress = inAddress("run"), jobInAddress = inAddress("job");
const run = computed(() => report.runs[runInAddress.value] ?? report.runs[0]);
const chosen = computed(() => run.value.jobs[jobInAddress.value]);
const linkTo = (job, side = report.runs.indexOf(run.value)) => `#run=${side}${job == null ? "" : `&job=${job}`}`;
let opener;

function go(link) {
  history.pushState(null, "", link);
  address.value = link;
}

async function choose(job, side) {
  if (!document.activeElement.closest("#story")) opener = document.activeElement;
  go(linkTo(job, side));
  await nextTick();
  revealStory();
}

function revealStory() {
  document.getElementById("story")?.focus({preventScroll: true});
  if (chosen.value) document.getElementById("timeline").scrollIntoView();
}

const JobLink = {
  props: ["index", "side"],
  template: `<a :href="linkTo(index, side)" @click.exact.prevent="choose(index, side)"><slot>{{ run.jobs[index].title }}</slot></a>`,
  setup: () => ({choose, linkTo, run}),
};

const waited = (job) => (job.steps.length ? duration(job.wait) + (job.outcome === "waiting" ? "+" : "") : "-");
const why = (job) => (job.why ??= reasonsByWeight(job.steps)[0] ?? {});

const Answers = {
  template: "#answers-template",
  setup() {
    const most = (size) => computed(() => run.value.jobs.filter(size).sort((a, b) => size(b) - size(a)));
    const losses = (job) => job.steps.filter(({kind}) => kind === "loss");
    return {
      IDLE, MOST_ANSWERS, reasonsByWeight, run, waited,
      longest: most((job) => job.wait),
      losers: most((job) => job.lost + losses(job).length / 1e6),
      winners: (job) => [...Map.groupBy(losses(job).filter(({to}) => to != null), ({to}) => to)]
        .map(([index, steps]) => ({index, hours: steps.reduce((sum, {hours = 0}) => sum + hours, 0)}))
        .sort((a, b) => b.hours - a.hours),
      otherCauses: (job) => [...new Set(losses(job).filter(({to}) => to == null).map(({cause}) => cause))],
    };
  },
};

const JobTable = {
  props: ["waitingAt"],
  emits: ["all"],
  template: "#job-table",
  setup(props) {
    const search = ref("");
    const text = (job) =>
      (job.text ??= [job.title, job.queue, job.outcome, CAUSES[why(job).cause], ...job.steps.flatMap(({nodes}) => nodes ?? [])].join(" "));
    const waitsThen = ({kind, start, end}) => kind === "wait" && start <= props.waitingAt && props.waitingAt < (end ?? Infinity);
    const rows = computed(() => {
      const matches = matcher(search.value);
      const jobs = props.waitingAt == null ? run.value.jobs : run.value.jobs.filter((job) => job.steps.some(waitsThen));
      return search.value ? jobs.filter((job) => matches(text(job))) : jobs;
    });
    const columns = [
      column("Job", (job) => job.title, {kind: "name", slot: "job"}),
      column("Queue", (job) => job.queue),
      column("Outcome", (job) => job.outcome, {slot: "outcome"}),
      number("GPUs", (job) => job.gpus),
      number("Submitted", (job) => job.submitted, duration),
      number("Waited", (job) => job.wait, duration, {text: waited}),
      number("Ended", (job) => job.finished, duration),
      number("Evicted pods", (job) => job.evictions),
      number("GPU-hours lost", (job) => job.lost, tenths),
      column("Why it waited", (job) => CAUSES[why(job).cause], {kind: "prose", slot: "why"}),
    ];
    return {columns, rows, run, search, why};
  },
};

const FigureTable = {
  props: ["title", "figures"],
  template: "#figure-table",
  setup: () => ({runs: report.runs}),
};

const Comparison = {
  template: "#comparison-template",
  setup() {
    const {groups, cluster, notes, changes, sameJobs} = report.comparison, names = report.runs.map(({name}) => name);
    const search = ref(""), narrow = matchMedia("(max-width: 940px)"), isNarrow = ref(narrow.matches);
    narrow.addEventListener("change", () => (isNarrow.value = narrow.matches));
    const figure = (title, cell) => number(title, (row) => cell(row).value, String, {slot: "figure", cell});
    return {
      charts: report.waitsByConfig, cluster, groups, isNarrow, names, notes, search, total: sameJobs.length, changeCount: changes.length,
      groupRows: groups.flatMap(({name, figures}) => names.map((config, side) => ({name, config, figures, side, mark: {follows: side}}))),
      groupColumns: [
        column("Jobs of", (row) => row.name, {kind: "name"}),
        column("Under", (row) => row.config, {kind: "wide"}),
        ...groups[0].figures.map(({name}, index) => figure(name, (row) => row.figures[index].cells[row.side])),
      ],
      changes: computed(() => changes.filter(({title, queue}) => matcher(search.value)(`${title} ${queue}`))),
      changeColumns: [
        column("Job", (row) => row.title, {kind: "name"}),
        column("Queue", (row) => row.queue),
        number("GPUs", (row) => row.gpus),
        ...names.map((name, side) => column(name, (row) => row.fates[side], {kind: "wide", slot: "fate", side})),
      ],
    };
  },
};

// The time and the nodes that the timeline shows, and the ways to change them.
function useZoom() {
  const span = shallowRef(), rows = shallowRef();
  const zoomTo = (from, to) => {
    const width = Math.min(Math.max(to - from, 10), report.end);
    const left = Math.min(Math.max((from + to - width) / 2, 0), report.end - width);
    span.value = [left, left + width];
  };
  const around = (start, end) => {
    const [from, to] = [Math.max(start, 0), end ?? report.end], margin = Math.max((to - from) * 0.08, 60);
    zoomTo(Math.max(from - margin, 0), Math.min(to + margin, report.end));
  };
  const move = (by, scale) => {
    const [from, to] = span.value, middle = (from + to) / 2 + by * (to - from), half = ((to - from) * scale) / 2;
    zoomTo(middle - half, middle + half);
  };
  const whole = () => ([span.value, rows.value] = [[0, report.end], null]);
  const controls = [
    {key: "ArrowLeft", sign: "←", name: "Earlier", act: () => move(-0.4, 1)},
    {key: "ArrowRight", sign: "→", name: "Later", act: () => move(0.4, 1)},
    {key: "+", sign: "+", name: "Zoom in", act: () => move(0, 0.5)},
    {key: "-", sign: "−", name: "Zoom out", act: () => move(0, 2)},
    {key: "0", sign: "All", name: "All of the run", act: whole},
  ];
  watch(chosen, (job) => {
    whole();
    if (job) around(job.submitted, job.finished);
  }, {immediate: true});
  return {
    span, rows, around, controls,
    dragged: (time, nodes) => (zoomTo(...time), (rows.value = nodes)),
    pressed: ({key}) => controls.find((each) => each.key === key)?.act(),
  };
}

start({
  template: "#page",
  setup() {
    const waitingAt = ref(null);
    const close = () => (go(linkTo(null)), opener?.focus());
    addEventListener("keydown", ({key}) => key === "Escape" && chosen.value && close());
    Vue.onMounted(revealStory);
    return {
      ...useZoom(), report, run, chosen, choose, close, waitingAt,
      // The chosen job stays chosen under another configuration.
      showRun(side) {
        const now = report.runs.indexOf(run.value);
        go(linkTo(chosen.value && report.comparison.sameJobs.find((each) => each[now] === chosen.value.index)[side], side));
      },
      listWaiting(time) {
        waitingAt.value = time;
        document.getElementById("jobs").scrollIntoView();
      },
      waitColumns: [
        column("Jobs of", (row) => row.name, {kind: "name"}),
        ...["Jobs", "Never started", "Still waiting", "Failed"].map((title, index) => number(title, (row) => row.counts[index])),
        ...["Mean", "Median", "p99", "Longest"].map((title, index) => number(title, (row) => row.times[index], duration)),
      ],
      warningColumns: [column("Warning", (warning) => warning, {kind: "prose"})],
    };
  },
}, {Answers, Comparison, FigureTable, JobLink, JobTable, LineChart, Story, Timeline});
