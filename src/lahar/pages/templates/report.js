// Hands the page's data to Plotly. A run is drawn when it is first shown.

const AXIS = {gridcolor: GRID, zeroline: false, automargin: true, ticklabelstandoff: 4};

const dataOf = (element) => JSON.parse(element.removeChild(element.firstChild).textContent);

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

function drawWithin(parent) {
  const due = (selector) => [...parent.querySelectorAll(selector)].filter((each) => each.offsetParent && !each.layout);
  return Promise.all([...due(".timeline").map((each) => new Timeline(each, dataOf(each)).draw()), ...due(".chart").map(drawChart)]);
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
