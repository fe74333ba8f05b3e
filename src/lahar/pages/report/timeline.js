// Jobs on nodes. All boxes of one colour are one path, as an element for each would be too slow
// for a large trace. So labels and pointing are done here, and not by Plotly.

const HATCHES = {hold: {shape: "/", fgcolor: INK}, eviction: {shape: "\\", fgcolor: RED}};
const MOST_WAIT_ROWS = 12; // with more, waiting jobs are counted and not drawn one by one
const FEW_NODES = 16; // with more, only those of the chosen job are shown

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${FONT.size}px ${FONT.family}`;

// The jobs of a sweep differ only at the end of their names.
function shorten(text, pixels) {
  let short = text;
  for (let kept = Math.floor(Math.min(text.length, pixels / 4)); kept && ruler.measureText(short).width > pixels; kept--) {
    const last = kept < 10 ? 0 : Math.floor(kept / 2);
    short = `${text.slice(0, kept - last)}…${text.slice(text.length - last)}`;
  }
  return short;
}

// The boxes of one run in two panels, with `chosen` picked out if it is a job.
class Panels {
  constructor(run, chosen) {
    const {nodes, labels, boxes, waits, wait_rows: waitRows} = run.timeline;
    const read = ([start, end, top, bottom, index, kind, note]) => ({
      start, end, top, bottom, kind, note, node: nodes[Math.floor(top)], job: run.jobs[index],
      colour: run.colours[index], faded: !!chosen && index !== chosen.index,
    });
    const all = boxes.map(read), narrowed = chosen && nodes.length > FEW_NODES;
    const own = narrowed ? new Set(all.filter(({faded}) => !faded).map(({top}) => Math.floor(top))) : [];
    const rows = own.size ? [...own].sort((a, b) => a - b) : [...nodes.keys()];
    const places = new Map(rows.map((row, place) => [row, place]));
    const moved = (box, by) => Object.assign(box, {top: box.top + by, bottom: box.bottom + by});
    const shown = all.filter(({top}) => places.has(Math.floor(top)))
      .map((box) => moved(box, places.get(Math.floor(box.top)) - Math.floor(box.top)));
    let waiting = waits.map(read), waitingRows = waitRows;
    if (chosen && waitRows > MOST_WAIT_ROWS) {
      [waiting, waitingRows] = [waiting.filter(({faded}) => !faded).map((box) => moved(box, -box.top)), 1];
    }
    this.crowded = waitingRows > MOST_WAIT_ROWS;
    this.labels = rows.map((row) => labels[row]);
    const widest = this.labels.reduce((most, label) => Math.max(most, ruler.measureText(label).width), this.crowded ? 84 : 44);
    this.margin = {l: Math.ceil(widest) + 10, r: 16, t: 4, b: 26};
    const tall = Math.max(Math.min(rows.length * (own.size ? 150 : 38), own.size ? 450 : 640), 60);
    const low = this.crowded ? 110 : Math.max(waitingRows, 2) * 20;
    this.height = tall + 14 + low;
    this.runs = {axis: "y", boxes: shown, range: [rows.length || 1, 0], from: 0, height: tall};
    this.waits = {axis: "y2", boxes: waiting, range: [0, Math.max(waitingRows, 2)], from: tall + 14, height: low};
    this.allRows = this.runs.range;
  }

  draw(element, width, span, rows) {
    const {margin, runs, waits, crowded} = this;
    [this.span, this.width, runs.range] = [span, Math.max(width - margin.l - margin.r, 1), rows ?? this.allRows];
    const drawn = [this.boxesOf(runs), crowded ? this.crowd() : this.boxesOf(waits)];
    const stride = Math.ceil(((runs.range[0] - runs.range[1]) * 14) / runs.height);
    const named = [...this.labels.keys()].filter((row) => row % stride === 0);
    const axis = ({from, height, range}) => ({
      domain: [Math.max(1 - (from + height) / this.height, 0), 1 - from / this.height],
      range: [...range], showgrid: false, zeroline: false, ticklabelstandoff: 6,
    });
    const onWaits = {xref: "paper", yref: "y2 domain"};
    const ground = {...onWaits, type: "rect", x0: 0, x1: 1, y0: 0, y1: 1, fillcolor: "#8b94a114", line: {width: 0}, layer: "below"};
    return Plotly.react(element, drawn.flatMap(({traces}) => traces), {
      font: FONT, margin, width, height: this.height + margin.t + margin.b, hovermode: false, showlegend: false,
      xaxis: {...timeAxis(span, this.width), anchor: "y2"},
      yaxis: {...axis(runs), tickvals: named.map((row) => row + 0.5), ticktext: named.map((row) => asText(this.labels[row]))},
      yaxis2: {...axis(waits), fixedrange: true, showticklabels: crowded, nticks: 4},
      shapes: [ground, ...drawn.flatMap(({shapes}) => shapes)],
      annotations: [{...onWaits, text: "waiting", x: 0, y: 0.5, xanchor: "right", xshift: crowded ? -42 : -4, showarrow: false}],
    }, CONFIG);
  }

  // What is in view of one panel: plain boxes as shapes; hatching, crosses and labels as traces.
  boxesOf({axis, boxes, range, height}) {
    const [left, right] = this.span, [low, high] = [...range].sort((a, b) => a - b);
    const across = this.width / (right - left), down = height / (high - low);
    const trace = (more) => ({yaxis: axis, x: [], y: [], ...more});
    const hatched = (pattern) => trace({
      mode: "none", fill: "toself", fillcolor: "#ffffff00",
      fillpattern: {...pattern, fgopacity: 0.45, size: 7, solidity: 0.18},
    });
    const kept = {hold: hatched(HATCHES.hold), eviction: hatched(HATCHES.eviction)};
    const crosses = trace({mode: "markers", marker: {symbol: "x", size: 11, color: RED, line: {color: "#fff", width: 1}}});
    const labels = trace({text: [], mode: "text", textposition: "middle right", textfont: {color: []}});
    const paths = new Map();
    for (const box of boxes) {
      const x0 = Math.max(box.start, left), x1 = Math.min(box.end, right);
      const top = Math.max(box.top, low), bottom = Math.min(box.bottom, high);
      if (x0 > x1 || top >= bottom) continue;
      // A hairline parts neighbours that are large enough to spare one; the briefest box still shows.
      const wide = (x1 - x0) * across, tall = (bottom - top) * down, inset = tall > 10 ? 0.5 / down : 0;
      const edge = wide > 6 ? x1 - 1 / across : Math.max(x1, x0 + (boxes.length > 1000 || box.faded ? 0.3 : 2) / across);
      const [y0, y1, middle] = [top + inset, bottom - inset, (top + bottom) / 2];
      if (box.kind in kept) {
        if (wide < 1) continue;
        kept[box.kind].x.push(x0, edge, edge, x0, null);
        kept[box.kind].y.push(y0, y0, y1, y1, null);
        continue;
      }
      const fill = box.colour + (box.faded ? "33" : axis === "y" ? "" : "77");
      const corner = `${x0.toFixed(3)},${y0.toFixed(4)}`;
      paths.set(fill, `${paths.get(fill) ?? ""}M${corner}H${edge.toFixed(3)}V${y1.toFixed(4)}H${x0.toFixed(3)}Z`);
      if (box.kind === "evicted" && box.end <= right) {
        crosses.x.push(wide > 20 ? x1 - 10 / across : x1);
        crosses.y.push(middle);
      }
      if (wide > 40 && tall >= 13) {
        labels.x.push(x0 + 5 / across);
        labels.y.push(middle);
        labels.text.push(asText(shorten(box.job.title, wide - (box.kind === "evicted" ? 20 : 7))));
        labels.textfont.color.push(box.faded ? FONT.color : axis === "y" ? "#fff" : INK);
      }
    }
    const shapes = [...paths].map(([fillcolor, path]) => ({
      type: "path", path, fillcolor, yref: axis, fillrule: "nonzero", layer: "between", line: {width: 0},
    }));
    return {shapes, traces: [...Object.values(kept), crosses, labels]};
  }

  // How many jobs wait at each pixel, stacked by colour.
  crowd() {
    const [left, right] = this.span, width = Math.ceil(this.width), changesByColour = new Map();
    const pixel = (time) => Math.min(Math.max(Math.ceil(((time - left) / (right - left)) * width), 0), width + 1);
    for (const {start, end, colour} of this.waits.boxes) {
      if (!changesByColour.has(colour)) changesByColour.set(colour, new Array(width + 2).fill(0));
      changesByColour.get(colour)[pixel(start)] += 1;
      changesByColour.get(colour)[pixel(end)] -= 1;
    }
    const traces = [...changesByColour].map(([colour, changes]) => {
      let jobs = 0;
      const y = changes.slice(0, -1).map((change) => (jobs += change));
      const x = y.map((_, index) => left + (index * (right - left)) / width);
      return {x, y, yaxis: "y2", stackgroup: "waits", mode: "none", fillcolor: `${colour}aa`};
    });
    return {shapes: [], traces};
  }

  // The time at a point of the chart, the boxes there, and whether they are a crowd that waits.
  at(x, y) {
    [x, y] = [x - this.margin.l, y - this.margin.t];
    const panel = [this.runs, this.waits].find(({from, height}) => y >= from && y <= from + height);
    if (!panel || !this.span || x < 0) return {boxes: []};
    const [left, right] = this.span, perPixel = (right - left) / this.width, time = left + x * perPixel;
    const during = (boxes, slack) => boxes.filter(({start, end}) => start - slack <= time && time < end + slack);
    if (panel === this.waits && this.crowded) return {time, boxes: during(panel.boxes, 0), isCrowd: true};
    const [bottom, top] = panel.range, level = top + ((y - panel.from) / panel.height) * (bottom - top);
    const row = panel.boxes.filter((box) => box.top <= level && level < box.bottom), exact = during(row, 0);
    return {time, boxes: exact.length ? exact : during(row, 6 * perPixel)};
  }
}

function describe({job, kind, note, start, end, node}, run) {
  const what = {wait: "Waits", hold: `Holds room on ${node}`, eviction: `Waits for pods to leave ${node}`};
  const facts = [`Queue ${job.queue}`, counted(job.pods, "pod"), job.gpus && counted(job.gpus, "GPU")];
  const wait = kind === "wait" && job.steps.find((step) => step.kind === "wait" && step.start === start);
  const when = `${what[kind] ?? `Runs on ${node}`} ${period(start, end > run.end ? null : end, run)}`;
  return [job.title, facts.filter(Boolean).join(", "), when, wait ? reasonsByWeight([wait]).map(({seconds, message}) => `${duration(seconds)}: ${message}`).join("\n") : note].join("\n").trim();
}

const Timeline = {
  props: ["run", "chosen", "span", "rows"],
  emits: ["choose", "crowd", "zoom"],
  template: `
    <div ref="plot" class="timeline" @pointermove="hover" @pointerleave="tip = null" @pointerdown="press" @click="click" @touchstart.capture.stop.passive></div>
    <div v-if="tip" id="tip" :style="tip.place">{{ tip.text }}</div>`,
  setup(props, {emit}) {
    const tip = Vue.shallowRef(), panels = Vue.computed(() => new Panels(props.run, props.chosen));
    const plot = usePlot((element, width) => {
      const isNew = !element.layout;
      panels.value.draw(element, width, props.span, props.rows);
      if (isNew) element.on("plotly_relayout", () => emit("zoom", [...element.layout.xaxis.range], [...element.layout.yaxis.range]));
    });
    const at = ({clientX, clientY}) => {
      const {left, top} = plot.value.getBoundingClientRect();
      return panels.value.at(clientX - left, clientY - top);
    };
    const hover = (event) => {
      const {time, boxes, isCrowd} = at(event);
      const crowd = () => `${counted(boxes.length, "job")} waiting at ${moment(time)}\nClick to list them`;
      const text = isCrowd ? crowd() : boxes.slice(0, 3).map((box) => describe(box, props.run)).join("\n\n");
      const [x, y] = [event.clientX, event.clientY];
      const place = {
        left: `${Math.max(Math.min(x + 14, innerWidth - 400), 0)}px`,
        ...(y < innerHeight / 2 ? {top: `${y + 14}px`} : {bottom: `${innerHeight - y + 14}px`}),
      };
      tip.value = text && !event.buttons ? {text, place} : null;
    };
    // A drag ends in a click too, and Plotly adds a click of its own to the browser's.
    let pressed = null;
    const click = (event) => {
      const isTap = pressed && Math.hypot(event.clientX - pressed.clientX, event.clientY - pressed.clientY) < 12;
      pressed = null;
      if (!isTap) return;
      const {time, boxes, isCrowd} = at(event);
      tip.value = null;
      if (isCrowd) emit("crowd", time);
      else if (boxes.length) emit("choose", boxes[0].job.index);
    };
    return {plot, tip, hover, click, press: (event) => (pressed = event)};
  },
};
