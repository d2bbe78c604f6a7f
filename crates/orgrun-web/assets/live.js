// Polls the host for the view that the URL's query selects, and sends the user's actions to the API.
// All view state is in the query, so reloading and the back button restore it.

import { ApiError, loadCredentials, sendRequest } from "./host.js";
import { patchElement } from "./patch.js";

const MIN_POLL_INTERVAL_MS = 500;
const MAX_POLL_INTERVAL_MS = 10_000;
/** The poll interval as a multiple of the last poll's duration, which bounds the host's load. */
const POLL_INTERVAL_FACTOR = 4;
const timeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

let viewQuery = new URLSearchParams(location.search);
/** Ends the sleep before the next poll. */
let cancelSleep = () => {};
/** Whether a refresh was requested since the current poll started. */
let isRefreshRequested = false;
/**
 * The element that opened the panel, which regains focus when the panel closes.
 * @type {HTMLElement | SVGElement | undefined}
 */
let panelTrigger;
let shouldFocusPanel = false;
/** The last submitted message. A retry reuses its idempotency key, so it is delivered once. */
let lastMessage = { body: "", idempotencyKey: "" };
/** The controls whose requests are in flight. */
const pendingControls = new WeakSet();

/** @param {string} id */
const getElement = (id) => /** @type {HTMLInputElement | null} */ (document.getElementById(id));

/**
 * Sets the text of a live region. It skips unchanged text, which screen readers would repeat.
 * @param {"connection" | "outcome"} id
 * @param {string} text
 */
function setNotice(id, text) {
  const notice = getElement(id);
  if (notice && notice.textContent !== text) notice.textContent = text;
}

function requestRefresh() {
  isRefreshRequested = true;
  cancelSleep();
}

/**
 * Sets parameters of the view query. An empty value deletes its parameter.
 * @param {Record<string, string>} changes
 */
function updateQuery(changes) {
  const isPanelChange = "task" in changes || "turn" in changes;
  const parameters = isPanelChange ? { task: "", turn: "", ...changes } : changes;
  for (const [name, value] of Object.entries(parameters)) {
    if (value) viewQuery.set(name, value);
    else viewQuery.delete(name);
  }
  if (isPanelChange) {
    history.pushState(null, "", `?${viewQuery}`);
    shouldFocusPanel = Boolean(changes.task || changes.turn);
    if (!shouldFocusPanel) panelTrigger?.focus({ preventScroll: true });
  }
  requestRefresh();
}

async function pollView() {
  let displayed = { query: "", version: "" };
  for (;;) {
    const [query, startTime] = [`${viewQuery}`, performance.now()];
    const parameters = new URLSearchParams([...viewQuery, ["zone", timeZone]]);
    if (query === displayed.query) parameters.set("seen", displayed.version);
    isRefreshRequested = false;
    try {
      const view = await sendRequest(`ui/view?${parameters}`);
      displayed = { query, version: view.version };
      if (view.html) applyView(view);
      if (query === `${viewQuery}`) syncControls(view.run);
      setNotice("connection", "");
      document.body.classList.remove("offline");
    } catch (error) {
      setNotice("connection", formatPollError(error));
      document.body.classList.add("offline");
    }
    if (isRefreshRequested) continue;
    const interval = POLL_INTERVAL_FACTOR * (performance.now() - startTime);
    await new Promise((resolve) => {
      cancelSleep = () => resolve(undefined);
      setTimeout(
        cancelSleep,
        Math.max(MIN_POLL_INTERVAL_MS, Math.min(interval, MAX_POLL_INTERVAL_MS)),
      );
    });
  }
}

/** @param {unknown} error */
function formatPollError(error) {
  if (!(error instanceof ApiError)) {
    return "The host is not responding. This page reconnects automatically.";
  }
  if (error.code !== "unauthorized") return error.message;
  return "This tab is not logged in. Run “orgrun ui”, and open the link that it prints.";
}

/** @param {{title: string, html: string}} view */
function applyView({ title, html }) {
  const hadGraph = getElement("components");
  const wasFocusInPanel = document.activeElement?.closest("#panel");
  patchElement(getElement("view") ?? document.body, html);
  document.title = `${title} · orgrun`;
  for (const component of hadGraph ? [] : document.querySelectorAll(".component")) {
    scrollToNode(
      component.querySelector(".failed, .stuck, .running") ??
        component.querySelector(".ready, .waiting"),
    );
  }
  if (wasFocusInPanel && document.activeElement === document.body) shouldFocusPanel = true;
}

/**
 * Synchronizes the URL, the controls and the focus with the query, once its view is displayed.
 * @param {string | null} run
 */
function syncControls(run) {
  if (shouldFocusPanel) {
    getElement("panel")?.focus({ preventScroll: true });
    scrollToNode(document.querySelector(".node[aria-current]"));
  }
  shouldFocusPanel = false;
  if (run) viewQuery.set("run", run);
  const slider = getElement("at");
  if (!slider || slider.matches(":active")) return;
  slider.value = slider.defaultValue;
  if (location.search !== `?${viewQuery}`) history.replaceState(null, "", `?${viewQuery}`);
  for (const control of [getElement("search"), getElement("state")]) {
    if (control && control !== document.activeElement) {
      control.value = viewQuery.get(control.id) ?? "";
    }
  }
}

/**
 * Centres `node` in its graph component if it is outside the visible area. The page does not scroll.
 * @param {Element | null} node
 */
function scrollToNode(node) {
  const component = node?.closest(".component");
  if (!node || !component) return;
  const [viewport, bounds] = [component.getBoundingClientRect(), node.getBoundingClientRect()];
  if (bounds.left < viewport.left || bounds.right > viewport.right) {
    component.scrollBy(bounds.x - viewport.x - (viewport.width - bounds.width) / 2, 0);
  }
}

/**
 * Sends POST requests in order, and returns whether all of them succeeded.
 * @param {Element} control The control whose clicks are ignored until the requests finish.
 * @param {[string, unknown][]} requests Pairs of a path, relative to the run's URL, and a body.
 * @param {string} keyPrefix The prefix of the requests' idempotency keys.
 */
async function postRequests(control, requests, keyPrefix = crypto.randomUUID()) {
  if (pendingControls.has(control)) return false;
  pendingControls.add(control);
  setNotice("outcome", "");
  const runPath = `v1/runs/${encodeURIComponent(viewQuery.get("run") ?? "")}`;
  try {
    for (const [index, [path, body]] of requests.entries()) {
      const idempotencyKey = `${keyPrefix}-${index}`;
      await sendRequest(`${runPath}/${path}`, { body: JSON.stringify(body), idempotencyKey });
    }
    return true;
  } catch (error) {
    const message =
      error instanceof ApiError ? error.message : "The request received no response. Retry it.";
    setNotice("outcome", message);
    return false;
  } finally {
    pendingControls.delete(control);
    requestRefresh();
  }
}

addEventListener("click", (event) => {
  setNotice("outcome", "");
  const target = event.target instanceof Element && event.target.closest("a, button");
  if (!(target instanceof HTMLElement || target instanceof SVGElement)) return;
  const href = target.getAttribute("href");
  const confirmation = target.closest("[data-confirm]")?.getAttribute("data-confirm");
  if (href?.startsWith("#")) {
    event.preventDefault();
    if (!target.closest("#panel")) panelTrigger = target;
    updateQuery(Object.fromEntries(new URLSearchParams(href.slice(1))));
  } else if (target.dataset.post && (!confirmation || confirm(confirmation))) {
    postRequests(target, JSON.parse(target.dataset.post));
  } else if (target.dataset.copy) {
    navigator.clipboard.writeText(target.dataset.copy).then(() => setNotice("outcome", "Copied."));
  }
});

addEventListener("input", ({ target }) => {
  const { id, value, max } = /** @type {HTMLInputElement} */ (target);
  if (id === "at") updateQuery({ at: value === max ? "" : value });
  if (id === "search" || id === "state") updateQuery({ [id]: value, page: "" });
});

addEventListener("submit", async (event) => {
  event.preventDefault();
  const [recipient, textBox, sendButton] = ["to", "text", "send"].map(getElement);
  if (!recipient || !textBox || !sendButton || sendButton.disabled) return;
  const message = { to: recipient.value, text: textBox.value };
  const body = JSON.stringify(message);
  if (body !== lastMessage.body) lastMessage = { body, idempotencyKey: crypto.randomUUID() };
  const { idempotencyKey } = lastMessage;
  if (!(await postRequests(sendButton, [["tools/message_send", message]], idempotencyKey))) return;
  lastMessage.body = "";
  if (textBox.value === message.text) textBox.value = "";
});

addEventListener("keydown", (event) => {
  const isTyping = document.activeElement?.matches("textarea, input[type=search]");
  if (event.key === "Escape" && getElement("panel")) updateQuery({ task: "" });
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    document.activeElement?.closest("form")?.requestSubmit();
  }
  if (event.key === "/" && !isTyping) {
    event.preventDefault();
    getElement("search")?.focus();
  }
});

// This event also fires when a new login link is pasted into the address bar.
addEventListener("popstate", () => {
  loadCredentials();
  viewQuery = new URLSearchParams(location.search);
  requestRefresh();
});
document.addEventListener("visibilitychange", requestRefresh);

loadCredentials();
pollView();
