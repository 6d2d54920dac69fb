// Users choose names, so all that comes from the cluster enters the page as text nodes. The policy in
// index.html makes the browser refuse any other way.

const REFRESH_MS = 2000;
const STATUS_PAUSE_MS_PER_SERVER = 30;
const PATIENCE_MS = 4000;
const HISTORY = 60;
const SERVERS_A_PAGE = 25;
const TONES = {
  ok: "good", up: "good", leader: "good",
  degraded: "warn", draining: "warn", maintenance: "warn", learner: "warn",
  unavailable: "bad", down: "bad", unreachable: "bad", "no answer": "bad",
};

const $ = (selector) => document.querySelector(selector);
const view = { volume: "", places: { servers: [], volumes: [], snapshots: [] } };
const drawn = new WeakMap();
let samples = [], members = [], timer, round = 0, lastStatus;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

const button = (className, text, onclick) => Object.assign(element("button", className, text), { onclick });
const badge = (word) => element("span", `badge ${TONES[word] ?? ""}`, word);
const faint = (text) => element("span", "faint", text);
const moment = (ms) => new Date(ms).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
const count = (value) => value.toLocaleString([], { maximumFractionDigits: value < 10 ? 1 : 0 });

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.max(0, Math.floor(Math.log2(bytes) / 10));
  return `${count(bytes / 1024 ** power)} ${units[power]}`;
}

// Leaves alone what has not changed, which keeps the selection and the focus.
function draw(parent, data, makeChildren) {
  const key = JSON.stringify(data);
  if (drawn.get(parent) !== key) parent.replaceChildren(...makeChildren());
  drawn.set(parent, key);
}

function drawTable(id, items, cellsOf) {
  const { tHead, tBodies } = $(`#${id}`);
  const headings = tHead.rows[0].cells;
  const cell = (content, column) => element("td", headings[column].className, content);
  const none = () => [Object.assign(element("td", "faint", "None"), { colSpan: headings.length })];
  draw(tBodies[0], items, () => items.length
    ? items.map((item) => element("tr", "", ...cellsOf(item).map(cell)))
    : [element("tr", "", ...none())]);
}

function drawPager(id, next) {
  const places = view.places[id];
  const turn = (text, move) => button("", text, () => { move(); refresh(); });
  draw($(`#${id} + nav`), [places, next], () => [
    ...places.length ? [turn("Previous", () => places.pop())] : [],
    ...next ? [turn("Next", () => places.at(-1) === next || places.push(next))] : [],
  ]);
}

const growth = (key, before, now) => Math.max(0, now[key] - before[key]);
const rate = (key, before, now) => 1000 * growth(key, before, now) / Math.max(1, growth("clock_ms", before, now));
const perSecond = (format) => (value) => `${format(value)}/s`;

// `span` is in samples. Clients report their own I/O only at close, and once a minute.
const TILES = [
  { title: "Requests", format: perSecond(count), of: (...pair) => rate("requests", ...pair) },
  { title: "Mean latency", format: (us) => `${(us / 1000).toFixed(2)} ms`,
    of: (...pair) => growth("request_us", ...pair) / Math.max(1, growth("requests", ...pair)) },
  { title: "Raft commits", format: perSecond(count), anyNode: true, of: (...pair) => rate("commits", ...pair) },
  { title: "Direct I/O, 1 min", format: perSecond(size), span: 30, of: (...pair) => rate("direct_bytes", ...pair) },
  { title: "I/O via the leader", format: perSecond(size), of: (...pair) => rate("leader_bytes", ...pair) },
  { title: "Clients", format: count, of: (_, now) => now.clients },
];

function sparkline(values) {
  const top = Math.max(...values) * 1.15 || 1;
  const points = values.map((value, i) => `${100 * i / Math.max(1, values.length - 1)},${99 - 99 * value / top}`);
  return svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    svg("polygon", { points: ["0,100", ...points, "100,100"].join(" ") }),
    svg("polyline", { points: points.join(" ") }));
}

function drawRates(counters, serving) {
  samples = [...samples.slice(-HISTORY), counters];
  $("#rates").replaceChildren(...TILES.map(({ title, format, of, span = 1, anyNode }) => {
    const known = serving || anyNode ? samples.slice(1) : [];
    const values = known.map((now, i) => of(samples[Math.max(0, i + 1 - span)], now));
    return element("div", "tile", element("small", "", title),
      element("strong", "", values.length ? format(values.at(-1)) : "–"), sparkline(values));
  }));
}

function fullness({ total_bytes: total, free_bytes: free }) {
  if (!total) return "";
  const filled = element("span", free < total / 20 ? "bad" : "");
  filled.style.width = `${100 - 100 * free / total}%`;
  return element("span", "", element("span", "bar", filled), `${size(free)} free`);
}

// Those that need attention come first.
function drawServers(servers) {
  const from = view.places.servers.at(-1) ?? 0, end = from + SERVERS_A_PAGE;
  const up = servers.filter((server) => server.state === "up");
  const sorted = [...servers.filter((server) => server.state !== "up"), ...up];
  const stored = size(servers.reduce((sum, server) => sum + server.used_bytes, 0));
  const known = servers.some((server) => server.state !== "unknown");
  $("#servers-summary").textContent = `${known ? `${up.length} of ${servers.length} up, ` : ""}${stored} stored`;
  drawTable("servers", sorted.slice(from, end), (server) => [
    server.name, badge(server.state), size(server.used_bytes), fullness(server),
    faint(Object.entries(server.labels).map((label) => label.join("=")).join(", ")), faint(server.url),
  ]);
  drawPager("servers", end < servers.length && end);
}

function showSnapshotsOf(volume) {
  view.volume = volume;
  view.places.snapshots.length = 0;
  refresh();
}

function drawVolumes({ volumes, snapshots }) {
  const rows = volumes.items.map((volume) => ({ ...volume, chosen: volume.name === snapshots.volume }));
  drawTable("volumes", rows, (volume) => [
    button(volume.chosen ? "link chosen" : "link", volume.name, () => showSnapshotsOf(volume.name)),
    volume.copies, count(volume.snapshots), faint(volume.origin ?? ""),
  ]);
  drawPager("volumes", volumes.next);
  $("#snapshots-of").textContent = snapshots.volume ? `of ${snapshots.volume}` : "";
  drawTable("snapshots", snapshots.items, (snapshot) => [
    snapshot.name, moment(snapshot.time_ms), faint(["held", "scheduled"].filter((note) => snapshot[note]).join(", ")),
  ]);
  drawPager("snapshots", snapshots.next);
}

// Each member is another origin. The new tab asks for the token, which so stays out of any URL.
function visit(member) {
  const { origin } = new URL(member.api);
  const tab = window.open(origin);
  addEventListener("message", (event) => {
    if (event.source === tab && event.origin === origin && event.data === "token?" && sessionStorage.token)
      tab.postMessage({ token: sessionStorage.token }, origin);
  });
}

function drawNotices(notices) {
  draw($("#notices"), notices, () => notices.map(({ tone, text, links = [] }) => element("li", tone, text,
    ...links.map((member) => button("link", `Open ${member.name}`, () => visit(member))))));
}

function drawStatus(status) {
  members = status.members.map(({ name, api }) => ({ name, api, self: name === status.node }));
  document.title = `${status.cluster}: ${status.health} – Pontoon`;
  $("#cluster").textContent = status.cluster;
  $("#health").replaceChildren(badge(status.health));
  $("#viewpoint").textContent = `As seen by ${status.node}, in term ${status.term}`;
  const leader = members.filter((member) => member.name === status.leader && !member.self);
  drawNotices([
    ...status.reasons.map((text) => ({ tone: "bad", text })),
    ...status.warnings.map((text) => ({ tone: "warn", text })),
    ...leader.length ? [{ tone: "", text: `${status.leader} leads, and has the live rates.`, links: leader }] : [],
  ]);
  drawTable("members", status.members, (member) => [
    member.name, badge(member.role), count(member.applied_index), faint(member.api),
  ]);
  drawServers(status.data_servers);
}

function drawSilence(cause) {
  samples = [];
  document.title = "No answer – Pontoon";
  $("#health").replaceChildren(badge("no answer"));
  drawNotices([{ tone: "bad", text: `This node does not answer (${cause}), so what is shown is old.`,
                 links: members.filter((member) => !member.self) }]);
}

function showPart(signedIn) {
  $("#sign-in").hidden = signedIn;
  $("main").hidden = $("#sign-out").hidden = $("#health").hidden = $("#viewpoint").hidden = !signedIn;
}

function signOut(refusal) {
  round++;
  clearTimeout(timer);
  sessionStorage.removeItem("token");
  $("#refusal").textContent = refusal;
  showPart(false);
}

function signIn(token) {
  if (!/^[ -~]+$/.test(token)) return signOut("That is not a token.");
  sessionStorage.token = token;
  refresh();
}

async function get(path) {
  const response = await fetch(path, {
    headers: { Authorization: `Bearer ${sessionStorage.token}` },
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const body = await response.json();
  if (response.ok) return body;
  throw Object.assign(new Error(body.detail), { status: response.status });
}

// The status lists every data server, which with a thousand holds the leader up for tens of ms.
async function getStatus() {
  if (lastStatus && performance.now() < lastStatus.keptUntil) return lastStatus.status;
  const status = await get("v1/status");
  lastStatus = { status, keptUntil: performance.now() + STATUS_PAUSE_MS_PER_SERVER * status.data_servers.length };
  return status;
}

async function refresh() {
  const ours = ++round;
  const query = new URLSearchParams({
    volume: view.volume,
    volumes_from: view.places.volumes.at(-1) ?? 0,
    snapshots_from: view.places.snapshots.at(-1) ?? 0,
  });
  clearTimeout(timer);
  const [status, overview, failure] = await Promise.all([getStatus(), get(`v1/overview?${query}`)])
    .catch((error) => [null, null, error]);
  if (ours !== round) return;
  if (failure) lastStatus = undefined;
  if (failure?.status === 401) return signOut("That token is not this cluster's, or has been revoked.");
  if (failure?.status === 403) return signOut(failure.message);
  timer = setTimeout(refresh, REFRESH_MS);
  showPart(true);
  $("main").classList.toggle("stale", Boolean(failure));
  if (failure) return drawSilence(failure.message);
  drawStatus(status);
  drawRates(overview.counters, status.serving);
  drawTable("leader-changes", overview.leader_changes, (change) => [moment(change.time_ms), change.text]);
  drawVolumes(overview);
}

$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("#token").value.trim());
  $("#token").value = "";
};
$("#sign-out").onclick = () => {
  signOut("");
  location.reload();
};
addEventListener("message", (event) => {
  if (event.source === opener && typeof event.data?.token === "string" && !sessionStorage.token)
    signIn(event.data.token);
});

if (sessionStorage.token) {
  refresh();
} else {
  showPart(false);
  opener?.postMessage("token?", "*");
}
