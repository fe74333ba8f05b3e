// What all of the report's charts share, and the charts of lines. Plotly draws them.

const INK = "#1d2733", RED = "#d1342f", GRID = "#e9edf3";
const FONT = {family: "Inter, system-ui, sans-serif", size: 11.5, color: "#5d6877"};
const CONFIG = {displayModeBar: false, showTips: false, doubleClick: false, showAxisDragHandles: false};
const TICK_SECONDS = [1, 2, 5, 10, 15, 30].flatMap((n) => [n, n * 60]).concat([1, 2, 3, 6, 12].map((n) => n * 3600))
  .concat([1, 10, 100, 1000, 10000].flatMap((n) => [n, 2 * n, 5 * n]).map((n) => n * 86400)).sort((a, b) => a - b);

// Plotly reads tags and entities in text.
const asText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// Its ticks are at round times, and are written like all other times.
function timeAxis([from, to], pixels) {
  const fits = (step) => ((to - from) / step) * (moment(Math.ceil(to / step) * step + step).length * 7 + 36) <= pixels;
  const step = TICK_SECONDS.find(fits) ?? TICK_SECONDS.at(-1), first = Math.ceil(from / step);
  const tickvals = Array.from({length: Math.floor(to / step) - first + 1}, (_, index) => (first + index) * step);
  return {range: [from, to], tickvals, ticktext: tickvals.map(moment), tickangle: 0, gridcolor: GRID, zeroline: false};
}

// Calls `draw` with an element and its width, and again when that, or what `draw` has read, changes.
// Nothing is drawn until it is near the window.
function usePlot(draw) {
  const plot = Vue.ref(), width = Vue.ref(0), near = Vue.ref(false);
  const observers = [
    new ResizeObserver(([{contentRect}]) => requestAnimationFrame(() => (width.value = contentRect.width))),
    new IntersectionObserver((entries) => (near.value = entries.at(-1).isIntersecting), {rootMargin: "1500px"}),
  ];
  Vue.onMounted(() => observers.forEach((each) => each.observe(plot.value)));
  Vue.onBeforeUnmount(() => {
    observers.forEach((each) => each.disconnect());
    Plotly.purge(plot.value);
  });
  Vue.watchPostEffect(() => near.value && width.value && draw(plot.value, width.value));
  return plot;
}

const LineChart = {
  props: {title: String, lines: Array, span: Array, shares: Boolean},
  template: `
    <div class="chart">
      <h3>{{ title }}</h3>
      <div class="key">
        <span v-for="line in lines"><i :class="line.dash" :style="{borderColor: line.colour}"></i>{{ line.name }}</span>
      </div>
      <div ref="plot" class="plot" role="img" :aria-label="title"></div>
    </div>`,
  setup(props) {
    const trace = ({name, colour, x, y, dash, filled}) => ({
      name: asText(name), x, y, mode: "lines", line: {shape: "hv", width: 1.7, color: colour, dash},
      fill: filled ? "tozeroy" : "none", fillcolor: `${colour}55`,
      text: x.map(moment), hovertemplate: `%{text}: %{y${props.shares ? ":.1%" : ""}}`,
    });
    const traces = Vue.computed(() => props.lines.map(trace));
    const plot = usePlot((element, width) => {
      const span = props.span ?? [0, Math.max(1, ...props.lines.map(({x}) => x.at(-1)))];
      const scale = props.shares ? {tickformat: ".0%", range: [0, 1.03]} : {rangemode: "tozero"};
      Plotly.react(element, traces.value, {
        font: FONT, width, height: 190, margin: {l: 44, r: 16, t: 8, b: 26},
        showlegend: false, dragmode: false, hoverdistance: -1,
        xaxis: {...timeAxis(span, width - 60), fixedrange: true},
        yaxis: {...scale, gridcolor: GRID, zeroline: false, ticklabelstandoff: 4, fixedrange: true},
      }, CONFIG);
    });
    return {plot};
  },
};
