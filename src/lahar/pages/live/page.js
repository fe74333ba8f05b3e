// The live page: what it asks for, and its tables.

const {computed, nextTick, ref, watch} = Vue;

const STALE_SECONDS = 15;
const NO_ESTIMATE = {
  stopped: ["needs a change", "No pod's end would start it."],
  "no end known": ["no known end", "It waits for pods that have no time limit or prediction, or have outrun it."],
  "too far": ["too far off", "Only the jobs that will start first get an estimate."],
  "not yet": ["not yet known", "Starts have not been estimated since it began to wait, or its estimate has passed."],
};

const search = ref(""), hash = ref(location.hash);
addEventListener("hashchange", () => (hash.value = location.hash));
const chosen = computed(() => new URLSearchParams(hash.value.slice(1)).get("job"));
const wanted = computed(() => search.value.trim());

const status = follow(() => "status", {every: 1, patience: 5});
const evictions = follow(() => "evictions", {every: 1});
const overview = follow(() => "overview", {every: 2});
const found = follow(() => wanted.value && `search?text=${encodeURIComponent(wanted.value)}`, {every: 2, typed: true});
const job = follow(() => chosen.value && `jobs/${chosen.value.split("/").map(encodeURIComponent).join("/")}`, {every: 2});
const now = clockOf(status);

const trouble = computed(() => {
  if (status.failure) return "Lahar is unreachable. It has stopped or is frozen, or the connection to it is lost.";
  if (!status.answer) return "";
  const {role, leader, apiServer: {problem}} = status.answer;
  if (problem) return `The API server is unreachable, so Lahar sees no changes: ${problem}.`;
  return {
    standby: `This replica is a standby. ${leader} leads, and only the leader knows who waits and why.`,
    starting: "Lahar is starting, and still reads the cluster.",
    "no lease": "This replica does not hold the Lease, and no other does.",
  }[role] ?? "";
});

const titleOf = (row) => `${row.namespace}/${row.name}`;
const keyOf = (row) => row.podGroup || titleOf(row);
const pairs = (amounts) => Object.entries(amounts).map(([name, amount]) => `${amount} ${name}`).join(", ");
const ago = (time, asOf) => duration(Math.max(asOf - time, 0));
const until = (time, asOf) => (time == null ? "-" : ago(asOf, time));
const sentence = (text, asOf) =>
  capital(withTimes(text, (time) => (time < asOf ? `${ago(time, asOf)} ago` : `${until(time, asOf)} from now`)));

const Freshness = {
  props: ["source"],
  template: "#freshness",
  setup(props) {
    // While the API server is out of reach, a new answer tells of an old cluster.
    const age = computed(() => {
      const {problem, lastContact} = status.answer?.apiServer ?? {};
      const asOf = Math.min(props.source.answer?.asOf, (problem && lastContact) || Infinity);
      return Number.isNaN(asOf) ? null : Math.max(now.value - asOf, 0);
    });
    const word = computed(() => {
      if (paused.value) return "paused";
      return trouble.value || age.value == null || age.value > STALE_SECONDS ? "not live" : "live";
    });
    return {age, word};
  },
};

const JobLink = {
  props: ["row"],
  template: `<a :href="'#job=' + encodeURIComponent(key)">{{ title }}</a>
    <span v-if="row.kind !== 'Job'" class="soft">{{ " " + row.kind }}</span>`,
  // A Job's PodGroup changes when it is submitted again, and a Deployment has several at once.
  computed: {title: ({row}) => titleOf(row), key: ({row}) => (row.kind === "Job" ? titleOf(row) : row.podGroup)},
};

const StartTime = {
  props: ["row", "asOf"],
  template: "#start-time",
  setup: () => ({NO_ESTIMATE, until}),
};

const named = column("Job", titleOf, {kind: "name", slot: "job"});
const facts = (asOf) => [
  column("Queue", (row) => row.queue),
  column("User", (row) => row.user),
  number("GPUs", (row) => row.gpus),
  number("Priority", (row) => row.priority, String),
  number("Age", (row) => asOf() - row.created, (age) => duration(Math.max(age, 0))),
];

const Jobs = {
  props: ["jobs", "asOf"],
  template: "#jobs",
  setup: (props) => ({
    keyOf,
    sentence,
    waiting: [
      number("Turn", (row) => row.turn),
      named,
      ...facts(() => props.asOf),
      number("Starts in", (row) => row.startsAt, count, {slot: "start"}),
      column("Reason", (row) => row.cause, {kind: "prose", slot: "reason"}),
    ],
    suspended: [named, ...facts(() => props.asOf).filter(({title}) => title !== "GPUs")],
    running: [
      named,
      column("State", (row) => row.state),
      ...facts(() => props.asOf),
      number("Time left", (row) => row.endsAt, (time) => (time == null ? "no limit" : until(time, props.asOf))),
    ],
  }),
};

const Evictions = {
  props: ["answer", "wanted"],
  template: "#evictions-template",
  setup(props) {
    const rows = computed(() => {
      const matches = matcher(props.wanted);
      return props.answer.evictions.filter((row) => matches([titleOf(row), row.message, ...row.nodes].join(" ")));
    });
    const columns = [
      named,
      number("Ago", (row) => row.time, (time) => ago(time, props.answer.asOf)),
      number("Pods", (row) => row.pods),
      column("Nodes", (row) => row.nodes.slice(0, 3).join(", ") + (row.nodes[3] ? ", …" : ""), {kind: "wide"}),
      column("Cause", (row) => row.message, {kind: "prose", slot: "cause"}),
    ];
    return {rows, columns, keyOf: (row) => `${row.time} ${row.podGroup} ${row.message}`};
  },
};

const Queues = {
  props: ["answer", "wanted"],
  template: "#queues-template",
  setup(props) {
    const having = (rows, text) => computed(() => props.answer[rows].filter((row) => matcher(props.wanted)(text(row))));
    const when = (time) => {
      const {asOf} = props.answer;
      return time == null ? "-" : time > asOf ? `in ${until(time, asOf)}` : `${ago(time, asOf)} ago`;
    };
    return {
      pairs,
      queues: having("queues", (row) => row.name),
      shares: having("shares", (row) => `${row.queue} ${row.account}`),
      reservations: having("reservations", (row) => [row.name, ...row.queues].join(" ")),
      quotas: (row) => ["guarantee", "deserved", "capability"].filter((each) => row[each] != null),
      queueColumns: [
        column("Queue", (row) => row.name, {kind: "name", slot: "queue"}),
        number("Waiting jobs", (row) => row.waitingJobs),
        column("Allocated, and its quotas", () => "", {kind: "prose", slot: "resources"}),
      ],
      shareColumns: [
        column("Queue", (row) => row.queue, {kind: "name"}),
        column("Account", (row) => row.account || "all"),
        column("Resource", (row) => row.resource),
        number("Allocated", (row) => row.allocated, String),
        ...Object.entries({Share: "share", "Used hours": "use", "Used part": "part", Factor: "factor"})
          .map(([title, field]) => number(title, (row) => row[field], thousandths)),
      ],
      reservationColumns: [
        column("Name", (row) => row.name, {kind: "name"}),
        column("Phase", (row) => row.phase),
        column("For", (row) => row.queues.join(", ") || "maintenance"),
        number("Nodes", (row) => row.nodeCount),
        number("Start", (row) => row.start, when),
        number("End", (row) => row.end, when),
        column("Remarks", (row) => row.lateJobCount, {kind: "prose", slot: "remarks"}),
      ],
    };
  },
};

const Nodes = {
  props: ["nodes", "asOf"],
  emits: ["search"],
  template: "#nodes-template",
  setup(props) {
    const racks = computed(() => {
      const sized = props.nodes.nodes.filter((node) => node.size).sort((a, b) => collator.compare(a.name, b.name));
      // With only some of a rack's nodes, its squares would mislead.
      const members = Map.groupBy(props.nodes.nodes.length < props.nodes.total.nodes ? [] : sized, (node) => node.rack);
      const ordered = props.nodes.racks.toSorted((a, b) => !a.name - !b.name || collator.compare(a.name, b.name));
      return ordered.map((rack) => ({...rack, members: members.get(rack.name)}));
    });
    const parts = ["used", "held", "reserved", "unavailable", "idle"];
    return {
      racks,
      parts,
      split: (counts) => parts.filter((part) => counts[part]).map((part) => `${count(counts[part])} ${part}`).join(", "),
      columns: [
        column("Node", (row) => row.name, {kind: "name"}),
        column("State", (row) => row.state, {slot: "state"}),
        number("Pods", (row) => row.pods),
        number("Size", (row) => row.size),
        ...parts.map((part) => number(capital(part), (row) => row[part])),
        number("Drains in", (row) => row.drainsAt, (time) => until(time, props.asOf)),
        column("Remarks", (row) => row.heldFor.length + row.taints.length, {kind: "prose", slot: "remarks"}),
      ],
    };
  },
};

const JobDialog = {
  template: "#job-dialog",
  setup() {
    const dialog = ref();
    watch([chosen, dialog], () => (chosen.value ? dialog.value?.open || dialog.value?.showModal() : dialog.value?.close()));
    const closed = () => {
      if (chosen.value) history.pushState(null, "", location.pathname + location.search);
      hash.value = location.hash;
    };
    const isGone = computed(() => job.failure?.status === 404);
    return {NO_ESTIMATE, ago, chosen, closed, dialog, isGone, job, sentence, titleOf, trouble, until};
  },
};

// The browser looked for the section in the address before there was one.
watch(() => overview.answer, () => nextTick(() => document.getElementById(location.hash.slice(1))?.scrollIntoView()), {once: true});

start({
  template: "#page",
  setup() {
    const source = computed(() => (wanted.value ? found : overview));
    return {evictions, overview, paused, search, source, trouble, wanted};
  },
}, {Evictions, Freshness, JobDialog, JobLink, Jobs, Nodes, Queues, StartTime});
