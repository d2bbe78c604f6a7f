// Filters the rows and opens the panels of a report, which contains all of them and has no host.

/** @param {string} id */
const getElement = (id) => document.getElementById(id);

/**
 * The element that opened the panel, which regains focus when the panel closes.
 * @type {Element | null}
 */
let panelTrigger = null;

function showPanel() {
  if (!getElement("panel")) panelTrigger = document.activeElement;
  getElement("panel")?.remove();
  const fragment = location.hash.slice(1);
  const kind = fragment.match(/^(task|turn)=[^&]/)?.[1];
  const template = getElement(fragment) ?? (kind && getElement(`omitted-${kind}`));
  if (template instanceof HTMLTemplateElement) {
    getElement("view")?.append(template.content.cloneNode(true));
    getElement("panel")?.focus();
  } else if (panelTrigger instanceof HTMLElement || panelTrigger instanceof SVGElement) {
    panelTrigger.focus({ preventScroll: true });
  }
}

function filterRows() {
  const [table, countLabel] = [document.querySelector("table"), getElement("matches")];
  if (!table || !countLabel) return;
  const [search, state] = ["search", "state"].map(
    (id) => /** @type {HTMLInputElement} */ (getElement(id)).value,
  );
  const [terms, maxRows] = [search.toLowerCase().split(/\s+/), Number(table.dataset.maxRows)];
  let matchCount = 0;
  for (const row of table.tBodies[0].rows) {
    const isMatch =
      (!state || row.dataset.state === state) &&
      terms.every((term) => row.dataset.text?.includes(term));
    row.hidden = !isMatch || ++matchCount > maxRows;
  }
  const total = matchCount.toLocaleString("en");
  countLabel.textContent =
    matchCount > maxRows
      ? `The first ${maxRows} of ${total}. Search for the others.`
      : `${total} shown`;
}

addEventListener("hashchange", showPanel);
addEventListener("input", filterRows);
addEventListener("keydown", ({ key }) => {
  if (key === "Escape") getElement("close")?.click();
});
showPanel();
filterRows();
