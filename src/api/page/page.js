// Every text goes into the page as a text node, so no name from a source can become markup.

const PAUSE_MS = 700;
const PATIENCE_MS = 5000;
const SILENT_SECONDS = 30;
const MOST_TIMELINES = 3;
const MOST_LANES = 24;
const MOST_PROBLEMS = 8;
const OUTCOMES = { under_way: ["◔ under way", ""], done: ["✓ done", "good"], rolled_back: ["↩ rolled back", "bad"] };

/** @type {{overview?: any, receipts: any[], events: any[], revision?: number, heardAt?: Date, fault?: string}} */
let known = { receipts: [], events: [] };
/** @type {string[]} What each backend's card was drawn from. */
let drawnFacts = [];
let wake = () => {};

const byId = (/** @type {string} */ id) => document.getElementById(id);
const chosenBackend = () => location.hash.slice(1);

/** `element("p.faint", "text", child)`; children that are absent or false are left out. */
function element(/** @type {string} */ kind, /** @type {any[]} */ ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.className = classes.join(" ");
  made.append(...children.flat(2).filter((child) => child || child === 0).flatMap(withCode));
  return made;
}

/** The agent's texts have their commands in backticks. */
function withCode(/** @type {any} */ child) {
  if (typeof child !== "string" || !child.includes("`")) return child;
  return child.split(/`([^`]+)`/).map((part, index) => (index % 2 ? Object.assign(element("code"), { textContent: part }) : part));
}

/** Changes only what differs, so that focus and selected text survive each refresh. */
function update(/** @type {Node} */ parent, /** @type {any[]} */ ...children) {
  const fresh = children.flat().filter(Boolean);
  fresh.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) update(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

const number = new Intl.NumberFormat("en").format;
const counted = (/** @type {number} */ count, /** @type {string} */ noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const percent = (/** @type {number} */ rate) => `${+(100 * rate).toFixed(2)}%`;
const phase = (/** @type {string} */ name, text = name) => element(`span.phase.${name}`, text);
const link = (/** @type {string} */ backend) => Object.assign(element("a", backend), { href: `#${backend}` });

function length(/** @type {number} */ seconds) {
  const whole = Math.floor(seconds);
  if (whole < 10) return `${+seconds.toFixed(1)}s`;
  if (whole < 60) return `${whole}s`;
  if (whole < 3600) return `${Math.floor(whole / 60)}m${whole % 60}s`;
  return `${Math.floor(whole / 3600)}h${Math.floor(whole / 60) % 60}m`;
}

function time(/** @type {string} */ stamp) {
  const moment = new Date(stamp);
  const day = moment.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  const text = moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  return Object.assign(element("time", text), { dateTime: stamp });
}

/** What needs a person in one backend. */
function problemsOf(/** @type {any} */ { source, warnings, rollout }) {
  return [
    source.error && `its source fails: ${source.error}`,
    ...warnings,
    rollout?.paused && `${rollout.new.version} waits for \`drainward promote --step\``,
    rollout?.rolled_back && rollout.waiting_for && `${rollout.rolled_back} is rolled back: ${rollout.rollback_reason}`,
  ].filter(Boolean);
}

function attention() {
  const { overview, fault, heardAt } = known;
  if (fault) {
    const since = heardAt ? ` The page shows what it knew at ${heardAt.toLocaleTimeString([], { hourCycle: "h23" })}.` : "";
    const detail = ` ${fault}.${since} HAProxy carries on without it, but no server is moved.`;
    return element("p.banner.bad", element("strong", "✕ The agent is away."), element("span", detail));
  }
  const { haproxy, peers, backends } = overview;
  const problems = [
    overview.silent_seconds > SILENT_SECONDS && "The agent's loop is stuck; look at its disks, or restart it.",
    !haproxy.connected && (haproxy.error ?? "HAProxy has not answered yet."),
    chosenBackend() && backends.length === 0 && `The agent manages no backend called ${chosenBackend()}.`,
    ...overview.warnings,
    ...peers.filter((peer) => !peer.ok).map((peer) => `Peer ${peer.address} cannot be asked: ${peer.error}`),
    ...backends.flatMap((backend) => problemsOf(backend).map((problem) => [link(backend.name), `: ${problem}`])),
  ].filter(Boolean);
  if (problems.length === 0) {
    const moving = backends.filter((backend) => backend.servers.is_deploying).length;
    const where = chosenBackend() && ` in ${chosenBackend()}`;
    const detail = moving ? ` ${counted(moving, "deploy")} under way.` : " No deploy is under way.";
    return element("p.banner.good", element("strong", `✓ Nothing needs a person${where}.`), element("span", detail));
  }
  const more = problems.length - MOST_PROBLEMS;
  const lines = [...problems.slice(0, MOST_PROBLEMS), more > 0 && `And ${more} more, in the backends below.`].filter(Boolean);
  const heading = element("strong", `⚠ ${counted(problems.length, "thing")} ${problems.length === 1 ? "needs" : "need"} a person`);
  return element("div.banner.bad", heading, element("ul", lines.map((line) => element("li", line))));
}

function timeline(/** @type {any} */ receipt) {
  const total = Math.max(receipt.seconds, 0.001);
  const placed = (/** @type {string} */ kind, /** @type {number} */ from, /** @type {number} */ until, title = "") => {
    const mark = Object.assign(element(kind), { title });
    Object.assign(mark.style, { left: percent(from / total), width: percent((until - from) / total) });
    return mark;
  };
  const track = (/** @type {string} */ kind, /** @type {string} */ ariaLabel, /** @type {HTMLElement[]} */ marks) =>
    Object.assign(element(kind, marks), { role: "img", ariaLabel });

  const lanes = receipt.servers.slice(0, MOST_LANES).map(({ endpoint, address, name, version, phases }) => {
    const told = phases.map((spell) => `${spell.phase} from ${length(spell.from_seconds)}`);
    const marks = phases.map((spell, index) =>
      placed(`i.spell.${spell.phase}`, spell.from_seconds, phases[index + 1]?.from_seconds ?? total, told[index]));
    const title = element("span.name", endpoint ?? address ?? name, version && element("span.faint", ` ${version}`));
    return [title, track("div.track", told.join(", "), marks), phase(phases.at(-1).phase)];
  });

  const stretches = receipt.timeline.map((stretch, index) => ({ ...stretch, from: receipt.timeline[index - 1]?.until_seconds ?? 0 }));
  const bars = (/** @type {string} */ field, /** @type {string} */ kind) => {
    const rate = (stretch) => stretch[field] / Math.max(stretch.until_seconds - stretch.from, 0.2);
    const highest = Math.max(...stretches.map(rate));
    return stretches.filter((stretch) => stretch[field] > 0).map((stretch) => {
      const bar = placed(kind, stretch.from, stretch.until_seconds, `${number(stretch[field])} ${field}`);
      bar.style.height = percent(Math.max(rate(stretch) / highest, 0.15));
      return bar;
    });
  };
  const row = (/** @type {string} */ field, /** @type {string} */ kind) => [
    element("span.name.faint", field),
    track("div.track.traffic", `${field} over time`, bars(field, kind)),
    element("span.faint", number(receipt[field])),
  ];
  const axis = element("div.axis", [0, 1, 2, 3, 4].map((quarter) => element("span", length((total * quarter) / 4))));
  const used = new Set(receipt.servers.flatMap((lane) => lane.phases.map((spell) => spell.phase)));
  const isCut = receipt.servers_left_out || receipt.servers.length > MOST_LANES;
  return [
    element("div.timeline", lanes, row("requests", "i.bar"), row("errors", "i.bar.bad"), element("span"), axis),
    element("p.phases", [...used].map((name) => phase(name)), isCut && element("span.faint", "More servers have moved than are drawn.")),
  ];
}

function versionsOf(/** @type {any} */ { old_version, new_version }) {
  return new_version ? ` ${old_version ? `${old_version} → ` : ""}${new_version} ` : " ";
}

function outcome(/** @type {any} */ receipt) {
  const [text, tone] = OUTCOMES[receipt.outcome];
  return element(`strong.${tone}`, text, receipt.unverified && ", unverified");
}

function deploy(/** @type {any} */ receipt) {
  const figure = (/** @type {string} */ name, /** @type {number} */ count, isHarm = true, remark = "") =>
    element("div", element("dt", name), element(isHarm && count ? "dd.bad" : "dd", number(count), remark && element("small", ` ${remark}`)));
  const before = receipt.error_rate_before === null ? "" : `, ${percent(receipt.error_rate_before)} before`;
  return element(
    "article.card",
    element(
      "div.title",
      element("h3", link(receipt.backend), versionsOf(receipt), outcome(receipt)),
      element("span.faint", "began at ", time(receipt.started), ` · ${length(receipt.seconds)} · ${counted(receipt.replicas, "replica")}`),
    ),
    receipt.rollback_reason && element("p", receipt.rollback_reason),
    timeline(receipt),
    element(
      "dl.figures",
      figure("requests", receipt.requests, false),
      figure("errors", receipt.errors, true, receipt.requests > 0 && `${percent(receipt.errors / receipt.requests)}${before}`),
      figure("connections cut", receipt.connections_cut),
      figure("drains cut short", receipt.drains_cut_short),
      figure("reloads", receipt.reloads, false),
    ),
    receipt.incomplete_because.map((why) => element("p", element("strong", "Incomplete: "), why)),
  );
}

function rolloutOf(/** @type {any} */ rollout) {
  const live = `${rollout.live} is live${rollout.unverified ? " but unverified" : ""}`;
  const next = {
    waiting: () => `; ${rollout.new.version} is on standby`,
    canary: () => `; ${rollout.new.version} is at step ${rollout.step}, with ${rollout.share}% of new clients`,
    verifying: () => `; ${rollout.old.version} is kept in case it fails`,
    rolled_back: () => `; ${rollout.rolled_back} is rolled back`,
  }[rollout.stage];
  const share = element("i");
  share.style.width = `${rollout.share}%`;
  const side = (it) => `${it.version} ${percent(it.error_rate)} of ${counted(it.requests, "request")}`;
  return [
    element("p", element("strong", live, next?.()), rollout.waiting_for && `. Waiting for ${rollout.waiting_for}.`),
    rollout.stage === "canary" && element("div.share", share),
    rollout.new && element("p.faint", `Errors: ${side(rollout.old)}; ${side(rollout.new)}.`),
  ];
}

function serverTable(/** @type {any[]} */ servers) {
  const order = ["held", "draining", "joining", "standby", "manual", "serving", "retired"];
  const row = (server) =>
    element(
      "tr",
      element("td", server.endpoint ?? server.name, " ", element("span.faint", server.address)),
      element("td", server.version),
      element("td", phase(server.phase)),
      element("td.faint", length(Math.floor(server.phase_seconds))),
      element("td", server.reason),
    );
  const rows = servers.toSorted((a, b) => order.indexOf(a.phase) - order.indexOf(b.phase)).map(row);
  const head = ["Server", "Version", "Phase", "For", "Why, and what it waits for"].map((title) => element("th", title));
  return element("table", element("thead", element("tr", head)), element("tbody", rows));
}

function backendCard(/** @type {any} */ backend, /** @type {boolean} */ isAlone) {
  const { phases, shown, left_out, is_deploying } = backend.servers;
  const counts = Object.entries(phases).map(([name, count]) => phase(name, `${number(count)} ${name}`));
  const capacity = element("span.faint", `${backend.proven} proven, floor ${backend.floor}`);
  const order = backend.paused && backend.last_order;
  return element(
    "article.card.backend",
    element("div.title", element("h3", link(backend.name)), element("p.phases", counts, capacity)),
    backend.paused && element("p", element("strong", "Paused"), order && ` by ${order.by}${order.reason ? `: ${order.reason}` : ""}`),
    !isAlone && problemsOf(backend).map((problem) => element("p", element("strong.bad", "⚠ "), problem)),
    backend.rollout && (isAlone || is_deploying || backend.rollout.unverified) && rolloutOf(backend.rollout),
    shown.length > 0 && serverTable(shown),
    left_out > 0 && element("p.faint", `And ${counted(left_out, "more server")}.`),
  );
}

function list(/** @type {any[][]} */ items, /** @type {string} */ otherwise) {
  return items.length ? element("ul.card.list", items.map((item) => element("li", item))) : element("p.card.faint", otherwise);
}

function render() {
  const { overview, receipts, events, fault } = known;
  document.body.classList.toggle("away", Boolean(fault));
  const banner = attention();
  document.title = `${banner.matches(".bad") ? "⚠ " : ""}${chosenBackend() && `${chosenBackend()} · `}drainward`;
  update(byId("attention"), banner);
  byId("content").hidden = !overview;
  if (!overview) return;

  const { haproxy, peers, backends } = overview;
  byId("place").textContent = chosenBackend() && ` / ${chosenBackend()}`;
  byId("haproxy").textContent = haproxy.version ? `HAProxy ${haproxy.version}${peers.length ? ` · ${counted(peers.length, "peer")}` : ""}` : "";
  const underWay = receipts.filter((receipt) => !receipt.ended);
  update(byId("deploys"), (underWay.length ? underWay.slice(0, MOST_TIMELINES) : receipts.slice(0, 1)).map(deploy));

  const isAlone = backends.length === 1;
  const wanted = isAlone ? "" : byId("filter").value.trim().toLowerCase();
  const rank = (backend) => (problemsOf(backend).length ? 0 : backend.servers.is_deploying ? 1 : 2);
  const found = backends.filter((backend) => backend.name.toLowerCase().includes(wanted)).sort((a, b) => rank(a) - rank(b));
  byId("finder").hidden = backends.length < 2;
  // Of hundreds of backends, few change from one refresh to the next.
  const facts = found.map((it) => JSON.stringify([isAlone, { ...it, source: it.source.error, last_order: it.last_order?.reason }]));
  const drawn = byId("backends").childNodes;
  const cards = found.map((backend, index) => (facts[index] === drawnFacts[index] ? drawn[index] : backendCard(backend, isAlone)));
  update(byId("backends"), cards, !found.length && element("p.card.faint", "None."));
  drawnFacts = facts;

  const receiptLine = (receipt) => [
    time(receipt.started), link(receipt.backend), versionsOf(receipt), outcome(receipt),
    element("p.faint", `${counted(receipt.errors, "error")} in ${counted(receipt.requests, "request")}, ${length(receipt.seconds)}`, !receipt.complete && ", incomplete"),
  ];
  const eventLine = (event) => [
    time(event.at), !isAlone && event.backend && [link(event.backend), " "], event.what, event.by && `, by ${event.by}`,
    event.reason && element("span.faint", `: ${event.reason}`),
  ].flat();
  update(byId("receipts"), list(receipts.map(receiptLine), "None yet."));
  update(byId("events"), list(events.toReversed().map(eventLine), "None yet."));
}

async function ask(/** @type {string} */ path, /** @type {Record<string, any>} */ query) {
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`It answers with status ${response.status}`, { cause: "status" });
  return response.json();
}

async function refresh() {
  const backend = chosenBackend();
  const scope = backend ? { backend } : {};
  // A name that HAProxy would not allow is simply one that the agent does not manage.
  const overview = await ask("page.json", /^[\w.:-]{0,512}$/.test(backend) ? scope : { backend: "-" });
  const fresh = { ...known, overview, heardAt: new Date(), fault: undefined };
  if (overview.revision !== known.revision || known.receipts.some((receipt) => !receipt.ended) || overview.backends.some((it) => it.servers.is_deploying)) {
    const [receipts, history] = await Promise.allSettled([ask("v1/report", { ...scope, last: 6 }), ask("v1/history", { ...scope, last: 12 })]);
    fresh.receipts = receipts.value ?? known.receipts;
    fresh.events = history.value?.events ?? known.events;
    fresh.revision = receipts.value && history.value && overview.revision;
  }
  if (backend === chosenBackend()) known = fresh;
}

addEventListener("hashchange", () => {
  known = { receipts: [], events: [] };
  document.querySelector("main").focus();
  scrollTo(0, 0);
  wake();
});
document.addEventListener("visibilitychange", () => wake());
byId("filter").addEventListener("input", render);

for (;;) {
  await refresh().catch((error) => {
    known = { ...known, revision: undefined, fault: error.cause === "status" ? error.message : "It does not answer" };
  });
  if (known.overview || known.fault) render();
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, document.hidden ? 10 * PAUSE_MS : PAUSE_MS);
  });
}
