"use strict";

const STATUS = `${location.origin}${location.pathname.replace(/\/?$/, "/")}status`;
// The rows of a list that are fetched, and those shown until it is unfolded.
const ROWS = 100;
const FOLDED = 8;
const GOOD = ["closed", "active", "armed", "healthy", "recovered", "limit lifted", "resumed", "all clear", "ready"];
const BAD = ["open", "opened", "stopped", "emergency", "failed", "unsafe", "not ready", "offline"];
const WORDS = { half_open: "half open", endpoint_failing: "failing", endpoint_recovered: "recovered", emergency_began: "emergency", emergency_ended: "all clear" };
const CHART_SECONDS = 120;
// The field, the label and the color of each rate. The colors are the legend of the chart.
const RATES = [
  ["calls", "calls", "plain"],
  ["failures", "failures", "bad"],
  ["rejections", "rejections", "wary"],
  ["retries", "retries", ""],
  ["stale_responses", "stale", ""],
];

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const plural = (number, noun, nouns = `${noun}s`) => `${count(number)} ${number === 1 ? noun : nouns}`;
const joined = (...parts) => parts.filter((part) => part).join(" · ");
const tone = (word) => (GOOD.includes(word) ? "good" : BAD.includes(word) ? "bad" : "wary");

function time(ms) {
  if (ms < 1) return `${Math.round(ms * 1000)} µs`;
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120e3) return `${(ms / 1000).toFixed(ms < 9950 ? 1 : 0)} s`;
  if (ms < 7200e3) return `${Math.round(ms / 60e3)} min`;
  return ms < 1e13 ? `${count(Math.round(ms / 3600e3))} h` : "∞";
}

function clock(ms) {
  const date = new Date(ms);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: today ? undefined : "short", timeStyle: "medium" });
}

// Strings become text nodes, so no name or error is ever read as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child));
  return made;
}

// Replaces only what differs, so that focus and selected text outlast a countdown beside them.
function update(parent, children) {
  const isAlike = (a, b) => a.cloneNode().isEqualNode(b.cloneNode());
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (isAlike(old, fresh)) update(old, [...fresh.childNodes]);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

const setText = (id, text) => update(byId(id), [new Text(text)]);

function badge(state) {
  const word = WORDS[state] ?? state.replaceAll("_", " ");
  return element("span", `badge ${tone(word)}`, word);
}

function bar(value, max) {
  const made = element("span", "bar plain");
  made.style.setProperty("--share", `${max > 0 ? Math.ceil((100 * value) / max) : 0}%`);
  return made;
}

function row(mark, { name, key }, detail, note) {
  const title = element("span", "", element("b", "", name), key && ` ${key}`);
  return element("li", "", mark, title, element("span", "detail quiet", detail), element("span", "note", note));
}

function card(section, title, summary, rows, folded = FOLDED) {
  const unfolded = section.classList.contains("unfolded");
  const heading = element("h2", "", title, element("span", "quiet", summary));
  const more = Math.min(rows.length, ROWS) - folded;
  const folds = more > 2;
  const list = element("ul", "", ...rows.slice(0, folds && !unfolded ? folded : ROWS));
  const button = folds ? [element("button", "", unfolded ? "Show fewer" : `Show ${more} more`)] : [];
  update(section, [heading, list, ...button]);
  section.hidden = false;
}

function showList(id, title, { total, matching, items }, toRow) {
  const found = matching < total ? `${count(matching)} of ${count(total)} found` : `${count(total)} in all`;
  const summary = total === 0 ? "none is registered" : joined(found, items.length < matching && "search to narrow");
  card(byId(id), title, summary, items.map(toRow));
  byId(id).hidden = total === 0 && id !== "breakers";
}

function formatRate(rate) {
  if (rate === null) return "–";
  return rate.toLocaleString("en", { notation: "compact", maximumFractionDigits: rate < 10 ? 1 : 0, ...(rate >= 1000 && { maximumSignificantDigits: 3 }) });
}

function createSvgElement(tag, attributes, ...children) {
  const created = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => created.setAttribute(name, value));
  created.append(...children);
  return created;
}

// Draws all calls, and in front of them the rejections stacked on the failures. The newest is on the right.
function createChart({ calls, failures, rejections }) {
  const unsuccessful = rejections.map((rate, index) => rate + (failures?.[index] ?? 0));
  const peak = Math.max(...(calls ?? []), ...unsuccessful);
  const start = CHART_SECONDS - rejections.length;
  const createArea = (rates, color) => {
    const steps = rates.map((rate, index) => {
      const y = (100 - (100 * rate) / (peak || 1)).toFixed(1);
      return `${start + index},${y} ${start + index + 1},${y}`;
    });
    return createSvgElement("polygon", { class: color, points: `${start},100 ${steps.join(" ")} ${CHART_SECONDS},100` });
  };
  const title = createSvgElement("title", {}, `The last ${time(CHART_SECONDS * 1000)}, with a peak of ${formatRate(peak)} a second`);
  const attributes = { class: "chart", role: "img", viewBox: `0 0 ${CHART_SECONDS} 100`, preserveAspectRatio: "none" };
  return createSvgElement("svg", attributes, title, createArea(calls ?? [], "plain"), createArea(unsuccessful, "wary"), createArea(failures ?? [], "bad"));
}

function createTrafficRow({ name, per_second: rates, history }) {
  const figures = RATES.map(([field, label, color]) => {
    const figure = element("span", rates[field] > 0 ? color : "quiet", element("b", "", formatRate(rates[field])), ` ${label}/s`);
    figure.dataset.rate = field;
    return figure;
  });
  return element("li", "", element("b", "", name), createChart(history), element("span", "rates", ...figures));
}

function showTraffic({ total, matching, items }) {
  const summary = joined(matching < total && `${count(matching)} of ${count(total)} found`, items.length < matching && "search to narrow", "rates over 5 s", `charts over ${time(CHART_SECONDS * 1000)}`);
  card(byId("traffic"), "Traffic", total === 0 ? "no recent calls" : summary, items.map(createTrafficRow));
}

function showComponents({ matching, items }) {
  const sectionIds = { pool: "pools", limiter: "limiters" };
  const groups = Object.groupBy(items, ({ kind }) => (Object.hasOwn(sectionIds, kind) ? sectionIds[kind] : "components"));
  for (const [id, title] of [["pools", "Endpoint pools"], ["limiters", "Limiters"], ["components", "Other components"]]) {
    const group = groups[id] ?? [];
    const summary = joined(`${count(group.length)} listed`, items.length < matching && "search to narrow");
    card(byId(id), title, summary, group.map((component) => componentRow(component, id === "components")));
    byId(id).hidden = group.length === 0;
  }
}

function showTimeline({ recent, recent_matching: matching, recent_dropped: dropped }) {
  const emptySummary = dropped > 0 || byId("search").value.trim() ? "no matching events" : "no trips";
  const summary = joined(
    recent.length > 0 ? "newest first" : emptySummary,
    recent.length < matching && `${count(recent.length)} of ${count(matching)} listed`,
    dropped > 0 && `${plural(dropped, "older event")} dropped`,
  );
  card(byId("recent"), "Timeline", summary, recent.map(eventRow));
}

function breakerRow(it) {
  const streak = it.failure_count > 0 && `${plural(it.failure_count, "failure")} in a row`;
  if (it.state === "closed") return row(badge(it.state), it, streak);
  const wait = it.retry_after_ms === null ? "until reset" : `probe in ${time(it.retry_after_ms)}`;
  const detail = joined(`down ${time(it.downtime_ms)}`, `covers ${it.routes ?? "all calls"}`, it.state === "open" ? wait : "probe due");
  return row(badge(it.state), it, detail, it.last_error ?? streak);
}

function policyRow(it) {
  const detail = joined(
    it.total_failures > 0 && plural(it.total_failures, "failure"),
    it.restart_count > 0 && plural(it.restart_count, "restart"),
    it.retry_after_ms !== null && `back in ${time(it.retry_after_ms)}`,
  );
  return row(badge(it.state), it, detail, it.last_error);
}

function throttleRow(it) {
  const detail = `${count(Math.floor(it.tokens))} of ${count(it.capacity)} retries left`;
  return row(bar(it.tokens, it.capacity), it, detail);
}

function storeRow(it) {
  const detail = joined(`${count(it.entries)} of ${count(it.capacity)}`, `kept for ${time(it.ttl_ms)}`);
  return row(bar(it.entries, it.capacity), it, detail);
}

function componentRow(component, showsKind) {
  const values = Object.entries(component.values).map(([name, value]) => `${name.replaceAll("_", " ")} ${value}`);
  const mark = element("span", `badge ${component.healthy ? "good" : "bad"}`, component.state);
  return row(mark, component, joined(showsKind && component.kind, ...values));
}

function eventRow(it) {
  const detail = joined(
    it.event === "closed" && `after ${time(it.downtime_ms)}`,
    it.routes && `covers ${it.routes}`,
    it.cooldown_ms === null && "until reset",
    "hold_ms" in it && `for ${time(it.hold_ms)}`,
    clock(it.time_ms),
  );
  return row(badge(it.event), it, detail, it.error);
}

function showScheduler(section, { name, stopped, stuck, last_tick: tick }) {
  const title = `Scheduler ${name}`;
  if (!tick) return card(section, title, stopped ? "stopped" : "no tick yet", []);
  const each = (nodes, toRow) => Object.entries(nodes).map(([node, value]) => toRow({ name: node }, value));
  const skipped = Object.groupBy(Object.keys(tick.skipped), (node) => tick.skipped[node]);
  const rows = [
    ...tick.orders.map((it) => row(bar(it.ms, tick.wall_ms), { name: it.tier ?? `order ${it.order}` }, time(it.ms))),
    ...each(tick.unsafe_nodes, (node, error) => row(badge("unsafe"), node, "", error)),
    ...each(tick.dropped_commands, (key, dropped) => row(badge("dropped"), key, plural(dropped, "command"))),
    ...each(tick.failed, (node, error) => row(badge("failed"), node, "", error)),
    ...each(tick.vetoes, (node, reason) => row(badge("vetoed"), node, "", reason)),
    ...each(skipped, ({ name: why }, nodes) => row(badge("skipped"), { name: plural(nodes.length, "node") }, "", `${why}: ${nodes.join(", ")}`)),
    ...each(tick.retry_counts, (node, retries) => row(badge("retried"), node, plural(retries, "time"))),
  ];
  const stale = tick.degraded_keys;
  if (stale.length > 0) rows.push(row(badge("stale"), { name: plural(stale.length, "value") }, "", stale.join(", ")));
  const summary = joined(stopped && "stopped", stuck && "stuck", `tick ${count(tick.tick_id)}`, time(tick.wall_ms), tick.missed_ticks > 0 && `${count(tick.missed_ticks)} missed`);
  card(section, title, summary, rows, tick.orders.length + FOLDED);
}

function showTiles(status) {
  const halted = status.schedulers.filter((it) => it.emergency || it.stopped || it.stuck);
  const trouble = halted.some((it) => it.stopped || it.stuck) ? "halted" : "in emergency";
  const schedulers = { total: status.schedulers.length, in_trouble: halted.length };
  const tiles = [
    ["breakers", status.breakers, ["breaker"], "All closed", "tripped", "bad"],
    ["policies", status.policies, ["failure policy", "failure policies"], "All running", "held back", "wary"],
    ["throttles", status.throttles, ["retry throttle"], "None empty", "empty", "wary"],
    ["schedulers", schedulers, ["scheduler"], "All running", trouble, "bad"],
  ].filter(([, list]) => list.total > 0);
  update(byId("tiles"), tiles.map(([id, { total, in_trouble }, noun, well, unwell, alarm]) => {
    const headline = in_trouble > 0 ? element("b", alarm, `${count(in_trouble)} ${unwell}`) : element("b", "good", well);
    return Object.assign(element("a", "tile", plural(total, ...noun), headline), { href: `#${id}` });
  }));
}

function showState(word, reasons, tripped) {
  setText("ready", word);
  setText("reasons", reasons.replace(/`(.*?)`/g, "“$1”"));
  byId("ready").className = `badge ${tone(word)}`;
  document.body.classList.toggle("offline", word === "offline");
  byId("offline").hidden = word !== "offline";
  document.title = joined(word !== "ready" && word, tripped > 0 && `${count(tripped)} tripped`, "Health");
}

function show(status) {
  const { ready, reasons, schedulers } = status;
  const why = joined(...reasons.slice(0, 3), reasons.length > 3 && `${count(reasons.length - 3)} more`);
  showState(ready ? "ready" : "not ready", why, status.breakers.in_trouble);
  const emergencies = schedulers.filter((it) => it.emergency && !it.stopped).map((it) => it.name);
  setText("emergency", emergencies.length > 0 ? `Emergency in ${emergencies.join(", ")}: only safety nodes are running` : "");
  byId("emergency").hidden = emergencies.length === 0;
  showTiles(status);
  showCards(status);
}

function showCards(status) {
  const { schedulers } = status;
  showTraffic(status.traffic);
  showList("breakers", "Circuit breakers", status.breakers, breakerRow);
  showList("policies", "Failure policies", status.policies, policyRow);
  showList("throttles", "Retry throttles", status.throttles, throttleRow);
  showList("stores", "Last-good stores", status.stores, storeRow);
  showComponents(status.components);

  const sections = byId("schedulers");
  while (sections.children.length > schedulers.length) sections.lastChild.remove();
  schedulers.forEach((it, index) => showScheduler(sections.children[index] ?? sections.appendChild(element("section", "")), it));
  showTimeline(status);
}

let latest;
let receivedAt;
let wake = () => {};

function showOfflineNotice(error) {
  const age = receivedAt ? `This data is ${time(Date.now() - receivedAt)} old, from ${clock(receivedAt)}.` : "No data has been received.";
  setText("offline", `The status request failed (${error.message}). ${age}`);
  showState("offline", "");
}

// It polls, and the timeline holds what happens in between. A stream of events would hold up the
// server's graceful shutdown, and six tabs would use up the browser's connections.
async function follow() {
  for (;;) {
    const searched = new Promise((resolve) => (wake = resolve));
    try {
      const query = new URLSearchParams({ limit: ROWS, search: byId("search").value });
      const response = await fetch(`${STATUS}?${query}`, { signal: AbortSignal.timeout(5000) });
      if (!response.ok) throw new Error(`status ${response.status}`);
      latest = await response.json();
      receivedAt = Date.now();
      show(latest);
    } catch (error) {
      showOfflineNotice(error);
    }
    await Promise.race([searched, new Promise((resolve) => setTimeout(resolve, 1000))]);
  }
}

byId("search").addEventListener("input", () => wake());
document.addEventListener("click", ({ target }) => {
  if (!target.matches("section > button")) return;
  target.parentNode.classList.toggle("unfolded");
  showCards(latest);
});
follow();
