// DOM construction: tables, legends, scroll hints and the selection tooltip. User text is always set as text.

const getElement = (id) => document.getElementById(id);
const formatPercent = (value) => (value === null ? "–" : (100 * value).toFixed(1));
const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function formatNumber(value) {
  if (value === "" || !Number.isFinite(Number(value))) return value;
  const rounded = Number(Number(value).toPrecision(3));
  const isExtreme = rounded !== 0 && (Math.abs(rounded) < 1e-3 || Math.abs(rounded) >= 1e5);
  return isExtreme ? rounded.toExponential() : String(rounded);
}

function createElement(tagName, className, ...children) {
  const element = document.createElement(tagName);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function createLegendItem(glyph, color, label) {
  const symbol = createElement("span", "symbol", glyph);
  symbol.style.color = color;
  symbol.ariaHidden = "true";
  return createElement("span", "", symbol, createElement("span", "label", label));
}

/** Fill `table` and return its body's rows. A value is a string or a node. */
function fillTable(table, columns, rows, textColumnIndices) {
  const createRow = (tagName, values) =>
    createElement("tr", "", ...values.map((value, index) =>
      createElement(tagName, textColumnIndices.includes(index) ? "text" : "", value)));
  const bodyRows = rows.map((values) => createRow("td", values));
  table.replaceChildren(createElement("thead", "", createRow("th", columns)), createElement("tbody", "", ...bodyRows));
  return bodyRows;
}

/** Show a hint above each scroll container while its content is wider than it is. */
function installScrollHints() {
  for (const container of document.querySelectorAll(".scroll")) {
    const hint = createElement("p", "scroll-hint", "Scroll sideways for more columns →");
    hint.hidden = true;
    container.before(hint);
    const observer = new ResizeObserver(() =>
      requestAnimationFrame(() => {
        hint.hidden = container.scrollWidth <= container.clientWidth + 1;
      }));
    observer.observe(container);
    observer.observe(container.firstElementChild);
  }
}

function showTooltip(children, pointerEvent) {
  const POINTER_OFFSET_PIXELS = 16;
  const tooltip = getElement("tooltip");
  tooltip.replaceChildren(...children);
  Object.assign(tooltip.style, { left: "0", top: "0" });
  tooltip.hidden = false;
  const { clientX, clientY } = pointerEvent;
  const { width, height } = tooltip.getBoundingClientRect();
  const fitsBelow = clientY + POINTER_OFFSET_PIXELS + height < innerHeight;
  const left = Math.min(clientX + POINTER_OFFSET_PIXELS, document.documentElement.clientWidth - width - 4);
  const top = fitsBelow ? clientY + POINTER_OFFSET_PIXELS : clientY - POINTER_OFFSET_PIXELS - height;
  Object.assign(tooltip.style, { left: `${Math.max(left, 0)}px`, top: `${Math.max(top, 0)}px` });
}

function hideTooltip() {
  getElement("tooltip").hidden = true;
}
