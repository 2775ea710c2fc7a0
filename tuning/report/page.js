// The entry point. The URL fragment, `#cell=NAME&rule=NAME`, is the only state: the controls and charts follow it.

let renderedCell = null;

function resolveState(parameters) {
  const findCell = (name) => data.cells.find((cell) => cell.name === name);
  const cell = findCell(parameters.get("cell")) ?? findCell(data.defaultCell);
  const findSelection = (rule) => cell.selections.find((selection) => selection.rule === rule);
  return { cell, selection: findSelection(parameters.get("rule")) ?? findSelection(data.defaultRule) ?? cell.selections[0] };
}

function writeState() {
  const parameters = new URLSearchParams({ cell: getElement("cell").value, rule: getElement("rule").value });
  try {
    history.pushState(null, "", `#${parameters}`);
  } catch {
    // A sandboxed frame, such as MLflow's artifact viewer, may refuse to change its URL.
  }
  render(parameters);
}

function renderCell(cell) {
  const rows = cell.selections.map(({ rule, modelIndex }) => [createRuleLabel(rule), ...cell.models[modelIndex].row]);
  fillTable(getElement("selections"), data.selectionColumns, rows, [0, 1, data.selectionColumns.length - 1])
    .forEach((row, index) => row.classList.toggle("oracle", cell.selections[index].rule === data.oracleRule));
  getElement("rule").replaceChildren(...cell.selections.map(({ rule }) => new Option(rule, rule)));
  const hasTradeoff = cell.alphas !== null;
  getElement("tradeoff-charts").hidden = !hasTradeoff;
  getElement("no-tradeoff").hidden = hasTradeoff;
  if (hasTradeoff) {
    drawTradeoff(cell);
    drawAlphas(cell);
  }
  drawImportances(data.searches[cell.searchIndex]);
  drawParallelCoordinates(cell, data.searches[cell.searchIndex]);
}

function render(parameters) {
  const { cell, selection } = resolveState(parameters);
  const model = cell.models[selection.modelIndex];
  if (cell !== renderedCell) renderCell(cell);
  renderedCell = cell;
  getElement("cell").value = cell.name;
  getElement("rule").value = selection.rule;
  getElement("rule-definition").textContent = `${ruleDefinitions.get(selection.rule)} Here: ${model.row[0]}.`;
  fillTable(getElement("metrics"), data.metricColumns, model.metricRows, [0]);
  drawDiagnostics(model, getRuleStyle(selection.rule).color);
  drawCurves(cell, selection);
}

const renderFromUrl = () => render(new URLSearchParams(location.hash.slice(1)));

getElement("cell").replaceChildren(...data.cells.map(({ name }) => new Option(name, name)));
getElement("cell").addEventListener("change", writeState);
getElement("rule").addEventListener("change", writeState);
// Section links scroll without navigating, so that the fragment keeps the cell.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.querySelector(link.getAttribute("href")).scrollIntoView();
  });
}
addEventListener("hashchange", renderFromUrl);
addEventListener("scroll", hideTooltip);
installScrollHints();
renderFromUrl();
