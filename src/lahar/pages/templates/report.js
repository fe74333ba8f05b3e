// Hands the page's data to Plotly. A run is drawn when it is first shown.

const INK = "#1d2733", RED = "#d1342f", GRID = "#e9edf3";
const CONFIG = {responsive: true, displayModeBar: false, showTips: false, doubleClick: "reset"};
const FONT = {family: "Inter, system-ui, sans-serif", size: 11.5, color: "#5d6877"};
const AXIS = {gridcolor: GRID, zeroline: false, automargin: true};
const tip = document.getElementById("tip");

const dataOf = (element) => JSON.parse(element.removeChild(element.firstChild).textContent);
// Plotly reads tags and entities in text.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function duration(seconds) {
  const s = Math.round(seconds);
  const parts = [[s / 86400, "d"], [(s / 3600) % 24, "h"], [(s / 60) % 60, "m"], [s % 60, "s"]];
  const whole = parts.map(([value, unit]) => [Math.floor(value), unit]);
  const two = whole.slice(whole.findIndex(([value]) => value)).slice(0, 2);
  return two.map(([value, unit]) => (value ? value + unit : "")).join("") || "0s";
}

function drawChart(element) {
  const {data, layout} = dataOf(element);
  return Plotly.newPlot(element, data, {
    font: FONT,
    margin: {l: 36, r: 8, t: 8, b: 26},
    hovermode: "x unified",
    showlegend: false,
    legend: {x: 1, xanchor: "right", y: 0.03, bgcolor: "#ffffffcc"},
    ...layout,
    xaxis: {...AXIS, ...layout.xaxis},
    yaxis: {...AXIS, fixedrange: true, ...layout.yaxis},
  }, CONFIG);
}

// All boxes of one look are one path: an element for each would be too slow for a large trace.
// So labels and hovering are done here, not by Plotly.
class Timeline {
  static MARGIN = {l: 104, r: 8, t: 4, b: 26};
  static GAP = 14;

  constructor(element) {
    this.element = element;
    const {nodes, boxes, lanes, waits, jobs, end, unit} = dataOf(element);
    const read = ([start, end, top, bottom, job, kind, note]) => {
      const [title, queue, pods, gpus] = jobs[job];
      return {start, end, top, bottom, kind, note, title, queue, pods, gpus};
    };
    Object.assign(this, {nodes, end, seconds: unit[0], suffix: unit[1]});
    const tall = Math.max(Math.min(nodes.length * 38, 640), 90);
    const low = Math.min(Math.max(lanes, 2) * 20, 130);
    this.height = tall + Timeline.GAP + low;
    this.panels = [
      {axis: "y", boxes: boxes.map(read), range: [nodes.length || 1, 0], from: 0, height: tall},
      {axis: "y2", boxes: waits.map(read), range: [0, Math.max(lanes, 2)], from: this.height - low, height: low},
    ];
    this.span = [0, end / this.seconds];
    this.whole = [this.span, this.panels[0].range];
  }

  async draw() {
    const {element} = this;
    await this.update();
    element.on("plotly_relayout", () => this.update(element.layout.xaxis.range, element.layout.yaxis.range));
    element.on("plotly_doubleclick", () => this.update(...this.whole));
    element.addEventListener("mousemove", (event) => this.hover(event));
    element.addEventListener("mouseleave", () => (tip.hidden = true));
  }

  update(span = this.span, range = this.panels[0].range) {
    const {MARGIN} = Timeline, [nodes, waits] = this.panels;
    [this.span, nodes.range] = [[...span], [...range]];
    this.width = this.element.clientWidth - MARGIN.l - MARGIN.r;
    const domain = ({from, height}) => [1 - (from + height) / this.height, 1 - from / this.height];
    const stride = Math.ceil(((range[0] - range[1]) * 14) / nodes.height);
    const rows = [...this.nodes.keys()].filter((row) => row % stride === 0);
    return Plotly.react(this.element, this.panels.flatMap((panel) => this.traces(panel)), {
      font: FONT,
      margin: MARGIN,
      height: this.height + MARGIN.t + MARGIN.b,
      hovermode: false,
      showlegend: false,
      xaxis: {gridcolor: GRID, zeroline: false, range: [...span], ticksuffix: this.suffix, anchor: "y2"},
      yaxis: {
        showgrid: false, zeroline: false, domain: domain(nodes), range: [...range],
        tickvals: rows.map((row) => row + 0.5),
        ticktext: rows.map((row) => asText(this.nodes[row].replace(/^.{2,}(.{13})$/u, "…$1"))),
        ticklabelstandoff: 6,
      },
      yaxis2: {
        showgrid: false, zeroline: false, domain: domain(waits), range: waits.range, fixedrange: true,
        showticklabels: waits.range[1] > 8, nticks: 4, ticklabelstandoff: 6,
      },
      shapes: [{
        type: "rect", xref: "paper", yref: "y2 domain", x0: 0, x1: 1, y0: 0, y1: 1,
        fillcolor: "#8b94a114", line: {width: 0}, layer: "below",
      }],
      annotations: [{
        text: "waiting", xref: "paper", yref: "y2 domain", x: 0, y: 0.5, xanchor: "right", showarrow: false,
        xshift: waits.range[1] > 8 ? -42 : -4,
      }],
    }, {...CONFIG, doubleClick: false});
  }

  traces({axis, boxes, range, height}) {
    const [left, right] = this.span, [low, high] = [...range].sort((a, b) => a - b);
    const across = this.width / (right - left), down = height / (high - low);
    const base = {yaxis: axis, hoverinfo: "skip"};
    const paths = new Map();
    const crosses = {...base, x: [], y: [], mode: "markers", marker: {symbol: "x", size: 11, color: RED, line: {color: "#fff", width: 1}}};
    const labels = {...base, x: [], y: [], text: [], mode: "text", textposition: "middle right", textfont: {color: [], size: 11.5}};
    for (const box of boxes) {
      const x0 = Math.max(box.start / this.seconds, left), x1 = Math.min(box.end / this.seconds, right);
      let y0 = Math.max(box.top, low), y1 = Math.min(box.bottom, high);
      if (x0 > x1 || y0 >= y1) continue;
      const wide = (x1 - x0) * across, tall = (y1 - y0) * down, look = lookOf(box);
      // A hairline parts neighbours that are large enough to spare one; the briefest box still shows.
      const inset = tall > 3 ? 0.5 / down : 0;
      const edge = wide > 4 ? x1 - 1 / across : Math.max(x1, x0 + (look.fillpattern ? 3 : 0.3) / across);
      [y0, y1] = [y0 + inset, y1 - inset];
      if (!paths.has(look.name)) paths.set(look.name, {...base, x: [], y: [], mode: "none", fill: "toself", ...look});
      const path = paths.get(look.name);
      path.x.push(x0, edge, edge, x0, null);
      path.y.push(y0, y0, y1, y1, null);
      if (box.kind === "evicted" && box.end / this.seconds <= right) {
        crosses.x.push(x1);
        crosses.y.push((y0 + y1) / 2);
      }
      if (wide > 40 && tall >= 13 && !look.fillpattern) {
        labels.x.push(x0 + 5 / across);
        labels.y.push((y0 + y1) / 2);
        labels.text.push(asText(shorten(box.title, Math.floor((wide - 8) / 6.2))));
        labels.textfont.color.push(box.kind === "wait" ? INK : "#fff");
      }
    }
    // Kept room lies under the pods that borrow it.
    const ordered = [...paths.values()].sort((a, b) => !a.fillpattern - !b.fillpattern);
    return [...ordered, crosses, labels];
  }

  hover(event) {
    const frame = this.element.getBoundingClientRect(), [left, right] = this.span;
    const x = event.clientX - frame.left - Timeline.MARGIN.l, y = event.clientY - frame.top - Timeline.MARGIN.t;
    const perPixel = ((right - left) * this.seconds) / this.width, time = left * this.seconds + x * perPixel;
    const panel = this.panels.find(({from, height}) => y >= from && y <= from + height);
    let found = [];
    if (panel && x >= 0 && !event.buttons) {
      const [bottom, top] = panel.range, level = top + ((y - panel.from) / panel.height) * (bottom - top);
      const within = (slack) => panel.boxes.filter((box) =>
        box.top <= level && level < box.bottom && box.start - slack <= time && time < box.end + slack);
      found = within(0).length ? within(0) : within(3 * perPixel);
    }
    tip.hidden = !found.length;
    tip.textContent = found.slice(0, 3).map((box) => this.describe(box)).join("\n\n");
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - 400), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  }

  describe({title, queue, pods, gpus, kind, note, start, end, top}) {
    const node = this.nodes[Math.floor(top)];
    const what = {wait: "Waits", hold: `Holds room on ${node}`, eviction: `Waits for pods to leave ${node}`};
    const until = end === this.end ? "on" : `to ${duration(end)} (${duration(end - start)})`;
    return [
      title,
      `Queue ${queue}, ${pods} pod${pods === 1 ? "" : "s"}${gpus ? `, ${gpus} GPU${gpus === 1 ? "" : "s"}` : ""}`,
      `${what[kind] ?? `Runs on ${node}`} from ${duration(start)} ${until}`,
      note,
    ].join("\n").trim();
  }
}

function lookOf({kind, queue}) {
  const colour = COLOURS.get(queue) ?? GREY;
  if (kind === "hold" || kind === "eviction") {
    const [shape, fgcolor] = kind === "hold" ? ["/", INK] : ["\\", RED];
    return {name: kind, fillcolor: "#ffffff00", fillpattern: {shape, fgcolor, fgopacity: 0.6, size: 6, solidity: 0.2}};
  }
  return {name: colour, fillcolor: kind === "wait" ? `${colour}70` : colour};
}

function drawWithin(parent) {
  const due = (selector) => [...parent.querySelectorAll(selector)].filter((each) => each.offsetParent && !each.layout);
  return Promise.all([...due(".timeline").map((each) => new Timeline(each).draw()), ...due(".chart").map(drawChart)]);
}

const runs = document.querySelectorAll("article"), tabs = document.querySelectorAll("nav button");

async function show(chosen) {
  document.body.ariaBusy = "true";
  runs.forEach((run, index) => (run.hidden = index !== chosen));
  tabs.forEach((tab, index) => (tab.ariaPressed = String(index === chosen)));
  await drawWithin(document);
  document.body.ariaBusy = "false";
}

tabs.forEach((tab, index) => tab.addEventListener("click", () => show(index)));
show(0);
