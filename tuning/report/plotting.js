// What the charts share: the Plotly call, axes, rule styles and selection markers.

const data = JSON.parse(getElement("data").textContent);
const ruleDefinitions = new Map(data.ruleDefinitions);
const COLORS = { text: "#1c2330", muted: "#7d8696", faint: "#c9ced8", accent: "#0b5cad" };
const RULE_COLORS = [
  "#d55e00", "#b08900", "#0072b2", "#3aa6dd", "#cc79a7", "#009e73", "#6a3d9a", "#c1121f", "#7f5539", "#5f8f00", "#e0218a",
];
// Each Plotly symbol has the glyph that stands for it in tables and legends.
const RULE_SYMBOLS = [
  ["square-open", "□"], ["triangle-up-open", "△"], ["circle-open", "○"],
  ["diamond-open", "◇"], ["triangle-down-open", "▽"], ["star-open", "☆"],
];
// SVG rendering is slow above this many points.
const MAX_SVG_POINTS = 4000;
const MARKER_HOVER_RADIUS_PIXELS = 14;
// The tooltip lists every marker whose distance from the pointer is within this much of the smallest.
const MARKER_TIE_PIXELS = 2;

// Plotly interprets a subset of HTML in labels.
const escapeHtml = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const getScatterType = (pointCount) => (pointCount > MAX_SVG_POINTS ? "scattergl" : "scatter");
const createAxis = (title, options) =>
  ({ title: { text: title, standoff: 8 }, zeroline: false, gridcolor: "#eceef2", automargin: true, ...options });

/** Legends are HTML elements below the charts, because Plotly's overlap the axis titles on a narrow screen. */
function drawChart(chart, traces, layout) {
  const defaults = {
    margin: { t: 15, r: 10, b: 45, l: 50 }, font: { family: "system-ui, sans-serif" }, hovermode: "closest", showlegend: false,
  };
  Plotly.newPlot(chart, traces, { ...defaults, ...layout }, { displaylogo: false, responsive: true, showSendToCloud: false });
}

function getRuleStyle(rule) {
  if (rule === data.oracleRule) return { color: COLORS.muted, symbol: "x-thin-open", glyph: "×" };
  const index = [...ruleDefinitions.keys()].indexOf(rule);
  const [symbol, glyph] = RULE_SYMBOLS[index % RULE_SYMBOLS.length];
  return { color: RULE_COLORS[index % RULE_COLORS.length], symbol, glyph };
}

function createRuleLabel(rule) {
  const { glyph, color } = getRuleStyle(rule);
  const label = createLegendItem(glyph, color, rule === data.oracleRule ? `(${rule})` : rule);
  label.title = ruleDefinitions.get(rule);
  return label;
}

function describeSeries({ trial, variant }) {
  return variant === "soup" ? "soup" : `trial ${trial}${variant === "averaged" ? ", averaged weights" : ""}`;
}

/** Create the trace of a cell's selections. It must be a chart's last SVG trace, where the tooltip finds its markers. */
function createSelectionTrace(cell, getX, getY, baseSize) {
  const { selections, models } = cell;
  const styles = selections.map(({ rule }) => getRuleStyle(rule));
  // Markers of the same checkpoint are concentric.
  const sizes = selections.map(({ modelIndex }, index) =>
    baseSize + 3 * selections.slice(0, index).filter((other) => other.modelIndex === modelIndex).length);
  return {
    type: "scatter", mode: "markers", hoverinfo: "skip", cliponaxis: false,
    x: selections.map(({ modelIndex }) => getX(models[modelIndex])),
    y: selections.map(({ modelIndex }) => getY(models[modelIndex])),
    marker: {
      symbol: styles.map(({ symbol }) => symbol), color: styles.map(({ color }) => color), size: sizes, opacity: 1,
      line: { width: 2 },
    },
  };
}

/** Show a marker's table row. Plotly's own hover prefers the smallest marker, which is a neighboring checkpoint. */
function installSelectionTooltip(chart, cell) {
  chart.onpointermove = chart.onpointerdown = (event) => {
    const markers = chart.querySelectorAll(".scatterlayer .trace:last-child .point");
    const distances = Array.from(markers, (marker) => {
      const { e: x, f: y } = marker.getScreenCTM();
      return Math.hypot(x - event.clientX, y - event.clientY);
    });
    const maxDistance = Math.min(Math.min(...distances) + MARKER_TIE_PIXELS, MARKER_HOVER_RADIUS_PIXELS);
    const hovered = cell.selections.filter((_, index) => distances[index] <= maxDistance);
    chart.classList.toggle("selection-hovered", hovered.length > 0);
    if (hovered.length === 0) return hideTooltip();
    const groups = Map.groupBy(hovered, ({ modelIndex }) => cell.models[modelIndex]);
    showTooltip(Array.from(groups, ([model, selections]) => createTooltipEntry(model, selections)), event);
  };
  // A touch pointer leaves as soon as it is lifted, so its tooltip stays until the page scrolls.
  chart.onpointerleave = (event) => event.pointerType === "touch" || hideTooltip();
}

function createTooltipEntry(model, selections) {
  const properties = model.row.flatMap((value, index) =>
    [createElement("dt", "", data.selectionColumns[index + 1]), createElement("dd", "", value)]);
  const labels = selections.map(({ rule }) => createRuleLabel(rule));
  return createElement("div", "", createElement("div", "legend", ...labels), createElement("dl", "properties", ...properties));
}
