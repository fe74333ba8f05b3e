// One job's story, step by step.

const inRunTime = (text) => withTimes(text, (time) => moment(time - report.origin));
const reasonsOf = (step) => step.reasons.map(([since, seconds, cause, text]) => ({since, seconds, cause, message: inRunTime(text)}));

// The causes of the waits among these steps, longest first, each with its longest-standing message.
function reasonsByWeight(steps) {
  const reasons = steps.filter(({kind}) => kind === "wait").flatMap(reasonsOf).sort((a, b) => b.seconds - a.seconds);
  const total = (same) => ({...same[0], seconds: same.reduce((sum, {seconds}) => sum + seconds, 0)});
  return [...Map.groupBy(reasons, ({cause}) => cause).values()].map(total).sort((a, b) => b.seconds - a.seconds);
}

function period(start, end, run) {
  const since = start < 0 ? `${duration(-start)} before the start` : moment(start);
  return `from ${since} to ${end == null ? "the end" : moment(end)} (${duration((end ?? run.end) - start)})`;
}

const ENDINGS = {
  completed: "Completed",
  failed: "Failed",
  evicted: "Evicted, never to complete",
  deleted: "Deleted",
  running: "Still running at the end",
  waiting: "Still waiting at the end",
};

const Story = {
  props: ["job", "run"],
  emits: ["close", "zoom"],
  template: "#story-template",
  data: () => ({most: 30}),
  setup: (props) => ({
    ENDINGS,
    inRunTime,
    reasonsOf,
    when: ({kind, start, end}) => (kind === "loss" ? `at ${moment(start)}` : period(start, end, props.run)),
    heading: ({kind, pods, outcomes}) => ({
      wait: () => "Waits",
      hold: () => "Room is held for it",
      eviction: () => "Pods are evicted for it",
      run: () => `Runs ${counted(pods, "pod")}`,
      loss: () => `${counted(pods, "pod")} ${outcomes.evicted ? "evicted" : "lost"}`,
    })[kind](),
    endings: (outcomes) => Object.entries(outcomes).map(([outcome, pods]) => `${count(pods)} ${outcome}`).join(", "),
  }),
};
