// The page's interactive curves. `chart` holds their data, from page.py.
const DASHES = ["solid", "dash", "dashdot", "dot", "longdashdot", "longdash"];
const MARKERS = ["circle", "square", "triangle-up", "diamond", "triangle-down"];
const element = id => document.getElementById(id);
const plot = element("plot");
// A finger that moves over the chart means to scroll the page.
const touch = matchMedia("(pointer: coarse), (max-width: 40rem)");
// Plotly reads a subset of HTML in its labels.
const asText = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

// All that the reader has chosen. The browser's history keeps it, for Back and for reloading.
// `hidden` has numbers of lines, and `zoom` a range in the data's own units for each quantity.
const kept = history.state;
const state = kept?.x in chart.axes && chart.curves.some(curve => curve.metric === kept.metric)
  ? kept
  : {metric: chart.curves[0].metric, x: chart.x, log: false, hidden: [], zoom: {}};
let scale;

const same = value => value;

// The power of ten within which a signed logarithm is linear, such that the values lie most evenly.
function evenestUnit(values, most) {
  const sorted = [...new Set(values)].sort((a, b) => a - b);
  const unevenness = unit => {
    const places = sorted.map(value => Math.asinh(value / unit));
    const span = places.at(-1) - places[0] || 1;
    return places.reduce((sum, place, i) => sum + ((place - places[0]) / span - i / (places.length - 1 || 1)) ** 2, 0);
  };
  const units = [0, 1, 2, 3, 4].map(n => 10 ** (Math.floor(Math.log10(most)) - n));
  return units.reduce((best, unit) => (unevenness(unit) < unevenness(best) ? unit : best));
}

// Round values at about equal distances on a signed logarithm, for a range too narrow for its usual marks.
function evenMarks([low, high], unit) {
  const step = (Math.asinh(high / unit) - Math.asinh(low / unit)) / 6;
  const at = i => unit * Math.sinh(Math.asinh(low / unit) + i * step);
  const marks = [0, 1, 2, 3, 4, 5].map(i => {
    const grain = 10 ** Math.floor(Math.log10(at(i + 1) - at(i)));
    return +(Math.ceil(at(i) / grain) * grain).toPrecision(12);
  });
  return [...new Set(marks)];
}

// A scale takes a value `to` its place on the axis and `back`. `point` is what Plotly is given.
function scaleFor(means) {
  const linear = {to: same, back: same, point: same, axis: {type: "linear"}, note: ""};
  const sizes = means.filter(mean => mean).map(Math.abs).sort((a, b) => a - b);
  if (!state.log) return linear;
  if (!sizes.length) return {...linear, note: "All values are zero, so the scale stays linear."};
  const [least, most] = [sizes[0], sizes.at(-1)];
  if (!means.some(mean => mean < 0)) {
    return {
      to: value => Math.log10(value > 0 ? value : least / 2),
      back: place => 10 ** place,
      // An interval may reach below zero. Its band then runs out of the plot, which ends near the means.
      point: (value, edge) => (value > 0 ? value : edge ? least / 1e6 : null),
      shows: mean => mean > 0,
      axis: {type: "log", autorangeoptions: {clipmin: least / 2}},
      note: means.includes(0) ? "Values of zero are left out." : "",
    };
  }
  const unit = evenestUnit(means.filter(mean => mean !== null), most);
  const to = value => Math.asinh(value / unit);
  const steps = most / unit < 10 ? [0.5, 1, 2] : most / unit < 100 ? [1, 3] : [1];
  const marks = [0, 1, 2, 3, 4, 5, 6].flatMap(n => steps.map(m => +(m * unit * 10 ** n).toPrecision(1)));
  const usual = [0, ...marks, ...marks.map(mark => -mark)];
  const known = means.filter(mean => mean !== null).sort((a, b) => a - b);
  const [low, high] = state.zoom["y " + state.metric] ?? [known[0], known.at(-1)];
  const tooFew = low < high && usual.filter(tick => low <= tick && tick <= high).length < 3;
  const ticks = tooFew ? evenMarks([low, high], unit) : usual;
  return {
    to, back: place => unit * Math.sinh(place), point: to,
    axis: {type: "linear", tickvals: ticks.map(to), ticktext: ticks.map(t => String(t).replace("-", "−"))},
    note: `Some values are negative, so the scale is a signed logarithm, linear within ±${+unit.toPrecision(1)}.`,
  };
}

function traces(curve, named) {
  const line = chart.lines[curve.line];
  const place = new Map(line.k.map((k, i) => [k, line[state.x][i]]));
  const points = (values, edge) => values.map(value => (value === null ? null : scale.point(value, edge)));
  const shared = {
    x: curve.k.map(k => place.get(k) ?? null),
    meta: curve.line, legendgroup: line.group || String(curve.line), mode: "lines",
    visible: state.hidden.includes(curve.line) ? "legendonly" : true,
  };
  const drawn = (_, i) => curve.mean[i] !== null && (scale.shows?.(curve.mean[i]) ?? true);
  const edge = values => ({
    ...shared, showlegend: false, hoverinfo: "skip", line: {width: 0}, x: shared.x.filter(drawn),
    y: points(values.map((value, i) => value ?? curve.mean[i]).filter(drawn), true),
  });
  const mean = {
    ...shared, y: points(curve.mean), mode: line.group && curve.k.length > 1 ? "lines" : "lines+markers",
    name: asText(line.group || curve.label || "mean"), showlegend: !named.has(shared.legendgroup),
    text: curve.k.map((k, i) => `${asText(curve.label)}<br>k = ${k}: ${curve.mean[i]?.toPrecision(4)}`
      + (curve.interval[i] === null ? "" : ` ± ${curve.interval[i].toPrecision(2)}`)),
    hoverinfo: "text", marker: {size: 5, symbol: MARKERS[line.marker % MARKERS.length], maxdisplayed: 25},
    line: {color: line.colour, dash: DASHES[line.dash % DASHES.length], width: line.group ? 1 : 2},
  };
  named.add(shared.legendgroup);
  if (line.group) return [mean];
  return [edge(curve.low), {...edge(curve.high), fill: "tonexty", fillcolor: line.colour + "26"}, mean];
}

function axis(title, range) {
  return {
    title: {text: asText(title)}, automargin: true, exponentformat: "e", fixedrange: touch.matches,
    ...(range ? {range, autorange: false} : {autorange: true}),
  };
}

function draw() {
  const curve = chart.curves.find(each => each.metric === state.metric);
  const named = new Set();
  scale = scaleFor(curve.lines.flatMap(line => line.mean));
  element("metric").value = state.metric;
  element("x").value = state.x;
  element("log").checked = state.log;
  element("meaning").textContent = curve.meaning;
  element("note").textContent = scale.note;
  return Plotly.react(plot, curve.lines.flatMap(line => traces(line, named)), {
    margin: {l: 60, r: 10, t: 30, b: 50}, showlegend: true,
    dragmode: touch.matches ? false : "zoom",
    legend: {orientation: "h", y: -0.2, yanchor: "top", itemwidth: 40},
    xaxis: axis(chart.axes[state.x], state.zoom["x " + state.x]?.slice()),
    yaxis: {...axis(curve.title, state.zoom["y " + state.metric]?.map(scale.to)), ...scale.axis},
  }, {responsive: true, displaylogo: false, doubleClick: "autosize", modeBarButtons: [["toImage", "autoScale2d"]]});
}

function remember(change) {
  history.replaceState(Object.assign(state, change), "");
}

function rememberHidden() {
  const hidden = new Set(state.hidden);
  for (const trace of plot.data) hidden[trace.visible === "legendonly" ? "add" : "delete"](trace.meta);
  remember({hidden: [...hidden]});
}

// Zooming out does so for every metric.
function rememberZoom(change) {
  const {xaxis, yaxis} = plot.layout;
  if (change["yaxis.autorange"]) state.zoom = {};
  state.zoom["x " + state.x] = xaxis.autorange ? null : [...xaxis.range];
  state.zoom["y " + state.metric] = yaxis.autorange ? null : yaxis.range.map(scale.back);
  remember({});
  if (scale.axis.tickvals) draw();  // a signed logarithm's marks depend on the range
}

// Plotly's legend knows only the mouse.
function openLegendToKeys() {
  for (const entry of plot.querySelectorAll(".legend .traces")) {
    const group = entry.__data__[0].trace.legendgroup;
    const own = plot.data.flatMap((trace, i) => (trace.legendgroup === group ? [i] : []));
    const shown = plot.data[own[0]].visible === true;
    for (const pair of [["tabindex", 0], ["role", "button"], ["aria-pressed", shown]]) entry.setAttribute(...pair);
    entry.onkeydown = event => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      Plotly.restyle(plot, {visible: shown ? "legendonly" : true}, own);
    };
  }
}

element("controls").onchange = () => {
  remember({metric: element("metric").value, x: element("x").value, log: element("log").checked});
  draw();
};
// A link within the page starts an entry in the history, which has no state yet.
onhashchange = () => remember({});
// The chart keeps its size on paper, which is about 680 pixels wide.
onbeforeprint = () => plot.style.setProperty("--on-paper", Math.min(1, 680 / plot._fullLayout.width));
onpageshow = touch.onchange = draw;
draw().then(() => {
  plot.on("plotly_restyle", rememberHidden);
  plot.on("plotly_relayout", rememberZoom);
  plot.on("plotly_doubleclick", () => remember({zoom: {}}));
  plot.on("plotly_afterplot", openLegendToKeys);
  openLegendToKeys();
});
