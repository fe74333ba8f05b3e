// Jobs on nodes. All boxes of one colour are one path, as an element for each would be too slow
// for a large trace. So labels and hovering are done here, and not by Plotly.

const INK = "#1d2733", RED = "#d1342f", GRID = "#e9edf3";
const CONFIG = {responsive: true, displayModeBar: false, showTips: false, doubleClick: "reset"};
const FONT = {family: "Inter, system-ui, sans-serif", size: 11.5, color: "#5d6877"};
const HATCHES = {hold: {shape: "/", fgcolor: INK}, eviction: {shape: "\\", fgcolor: RED}};
const MOST_WAIT_ROWS = 12; // with more, waiting jobs are counted and not drawn one by one
const tip = document.getElementById("tip");

// Plotly reads tags and entities in text.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `${FONT.size}px ${FONT.family}`;

function shorten(text, pixels) {
  const share = pixels / ruler.measureText(text).width;
  return share >= 1 ? text : `${text.slice(0, Math.max(Math.floor(text.length * share) - 2, 1))}…`;
}

function duration(seconds) {
  const s = Math.round(seconds);
  const parts = [[s / 86400, "d"], [(s / 3600) % 24, "h"], [(s / 60) % 60, "m"], [s % 60, "s"]];
  const whole = parts.map(([value, unit]) => [Math.floor(value), unit]);
  const two = whole.slice(whole.findIndex(([value]) => value)).slice(0, 2);
  return two.map(([value, unit]) => (value ? value + unit : "")).join("") || "0s";
}

class Timeline {
  constructor(element, {nodes, boxes, wait_rows: waitRows, waits, jobs, colours, end, unit: [seconds, suffix]}) {
    const read = ([start, end, top, bottom, job, kind, note]) =>
      ({start, end, top, bottom, kind, note, job: jobs[job], colour: colours[job]});
    Object.assign(this, {element, nodes, end, seconds, suffix, crowded: waitRows > MOST_WAIT_ROWS});
    this.names = nodes.map((name) => asText(name.replace(/^.{2,}(.{19})$/u, "…$1")));
    const letters = nodes.reduce((most, name) => Math.max(most, name.length), this.crowded ? 12 : 7);
    this.margin = {l: Math.min(letters, 20) * 7 + 8, r: 8, t: 4, b: 26};
    const tall = Math.max(Math.min(nodes.length * 38, 640), 60);
    const low = this.crowded ? 110 : Math.max(waitRows, 2) * 20;
    this.height = tall + 14 + low;
    this.runs = {axis: "y", boxes: boxes.map(read), range: [nodes.length || 1, 0], from: 0, height: tall};
    this.waits = {axis: "y2", boxes: waits.map(read), range: [0, Math.max(waitRows, 2)], from: tall + 14, height: low};
    this.whole = [[0, end / seconds], this.runs.range];
  }

  async draw() {
    const {element} = this;
    await this.update(...this.whole);
    element.on("plotly_relayout", () => this.update(element.layout.xaxis.range, element.layout.yaxis.range));
    element.on("plotly_doubleclick", () => this.update(...this.whole));
    element.addEventListener("mousemove", (event) => this.hover(event));
    element.addEventListener("mouseleave", () => (tip.hidden = true));
  }

  update(span, range) {
    const {margin, runs, waits, crowded} = this;
    [this.span, runs.range] = [[...span], [...range]];
    this.width = Math.max(this.element.clientWidth - margin.l - margin.r, 1);
    const drawn = [this.boxesOf(runs), crowded ? this.crowd() : this.boxesOf(waits)];
    const stride = Math.ceil(((range[0] - range[1]) * 14) / runs.height);
    const rows = [...this.nodes.keys()].filter((row) => row % stride === 0);
    const axis = ({from, height, range}) => ({
      domain: [Math.max(1 - (from + height) / this.height, 0), 1 - from / this.height],
      range: [...range], showgrid: false, zeroline: false, ticklabelstandoff: 6,
    });
    const onWaits = {xref: "paper", yref: "y2 domain"};
    const ground = {...onWaits, type: "rect", x0: 0, x1: 1, y0: 0, y1: 1, fillcolor: "#8b94a114", line: {width: 0}, layer: "below"};
    return Plotly.react(this.element, drawn.flatMap(({traces}) => traces), {
      font: FONT,
      margin,
      height: this.height + margin.t + margin.b,
      hovermode: false,
      showlegend: false,
      xaxis: {gridcolor: GRID, zeroline: false, range: [...span], ticksuffix: this.suffix, anchor: "y2"},
      yaxis: {...axis(runs), tickvals: rows.map((row) => row + 0.5), ticktext: rows.map((row) => this.names[row])},
      yaxis2: {...axis(waits), fixedrange: true, showticklabels: crowded, nticks: 4},
      shapes: [ground, ...drawn.flatMap(({shapes}) => shapes)],
      annotations: [{...onWaits, text: "waiting", x: 0, y: 0.5, xanchor: "right", xshift: crowded ? -42 : -4, showarrow: false}],
    }, {...CONFIG, doubleClick: false});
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
    const labels = trace({text: [], mode: "text", textposition: "middle right", textfont: {color: axis === "y" ? "#fff" : INK}});
    const paths = new Map();
    for (const box of boxes) {
      const x0 = Math.max(box.start / this.seconds, left), x1 = Math.min(box.end / this.seconds, right);
      const top = Math.max(box.top, low), bottom = Math.min(box.bottom, high);
      if (x0 > x1 || top >= bottom) continue;
      // A hairline parts neighbours that are large enough to spare one; the briefest box still shows.
      const wide = (x1 - x0) * across, tall = (bottom - top) * down, inset = tall > 10 ? 0.5 / down : 0;
      const edge = wide > 6 ? x1 - 1 / across : Math.max(x1, x0 + 0.3 / across);
      const [y0, y1, middle] = [top + inset, bottom - inset, (top + bottom) / 2];
      if (box.kind in kept) {
        if (wide < 1) continue;
        kept[box.kind].x.push(x0, edge, edge, x0, null);
        kept[box.kind].y.push(y0, y0, y1, y1, null);
        continue;
      }
      const corner = `${x0.toFixed(8)},${y0.toFixed(4)}`;
      paths.set(box.colour, `${paths.get(box.colour) ?? ""}M${corner}H${edge.toFixed(8)}V${y1.toFixed(4)}H${x0.toFixed(8)}Z`);
      if (box.kind === "evicted" && box.end / this.seconds <= right) {
        crosses.x.push(wide > 20 ? x1 - 10 / across : x1);
        crosses.y.push(middle);
      }
      if (wide > 40 && tall >= 13) {
        labels.x.push(x0 + 5 / across);
        labels.y.push(middle);
        labels.text.push(asText(shorten(box.job[0], wide - 7)));
      }
    }
    const shapes = [...paths].map(([fillcolor, path]) => ({
      type: "path", path, fillcolor, yref: axis, fillrule: "nonzero", layer: "between", line: {width: 0},
      opacity: axis === "y" ? 1 : 0.45,
    }));
    return {shapes, traces: [...Object.values(kept), crosses, labels]};
  }

  // How many jobs wait at each pixel, stacked by colour.
  crowd() {
    const [left, right] = this.span, {width} = this, changesByColour = new Map();
    const pixel = (time) => Math.min(Math.max(Math.ceil(((time / this.seconds - left) / (right - left)) * width), 0), width + 1);
    for (const {start, end, colour} of this.waits.boxes) {
      if (!changesByColour.has(colour)) changesByColour.set(colour, new Array(width + 2).fill(0));
      changesByColour.get(colour)[pixel(start)] += 1;
      changesByColour.get(colour)[pixel(end)] -= 1;
    }
    const traces = [...changesByColour].map(([colour, changes]) => {
      let count = 0;
      const y = changes.slice(0, -1).map((change) => (count += change));
      const x = y.map((_, index) => left + (index * (right - left)) / width);
      return {x, y, yaxis: "y2", stackgroup: "waits", mode: "none", fillcolor: `${colour}aa`};
    });
    return {shapes: [], traces};
  }

  hover(event) {
    const frame = this.element.getBoundingClientRect();
    const x = event.clientX - frame.left - this.margin.l, y = event.clientY - frame.top - this.margin.t;
    tip.textContent = x < 0 || event.buttons ? "" : this.whatIsAt(x, y).slice(0, 3).join("\n\n");
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - 400), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  }

  whatIsAt(x, y) {
    const panel = [this.runs, this.waits].find(({from, height}) => y >= from && y <= from + height);
    if (!panel) return [];
    const [left, right] = this.span.map((edge) => edge * this.seconds);
    const perPixel = (right - left) / this.width, time = left + x * perPixel;
    const during = (boxes, slack) => boxes.filter(({start, end}) => start - slack <= time && time < end + slack);
    if (panel === this.waits && this.crowded) {
      const crowd = during(panel.boxes, 0);
      const heading = `${counted(crowd.length, "job")} waiting at ${duration(time)}`;
      return crowd.length ? [`${heading}\nThe oldest is ${this.describe(crowd[0])}`] : [heading];
    }
    const [bottom, top] = panel.range, level = top + ((y - panel.from) / panel.height) * (bottom - top);
    const row = panel.boxes.filter((box) => box.top <= level && level < box.bottom);
    const exact = during(row, 0);
    return (exact.length ? exact : during(row, 3 * perPixel)).map((box) => this.describe(box));
  }

  describe({job: [title, queue, pods, gpus, submitted], kind, note, start, end, top}) {
    const node = this.nodes[Math.floor(top)];
    const what = {wait: "Waits", hold: `Holds room on ${node}`, eviction: `Waits for pods to leave ${node}`};
    const since = start < 0 ? `${duration(-start)} before the start` : duration(start);
    const until = end === this.end ? "on" : `to ${duration(end)} (${duration(end - start)})`;
    const facts = [`Queue ${queue}`, counted(pods, "pod"), gpus && counted(gpus, "GPU")];
    facts.push(submitted >= 0 && `submitted at ${duration(submitted)}`);
    const when = `${what[kind] ?? `Runs on ${node}`} from ${since} ${until}`;
    return [title, facts.filter(Boolean).join(", "), when, note].join("\n").trim();
  }
}
