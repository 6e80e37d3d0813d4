const byId = (id) => document.getElementById(id);

/** When the instance ends, by this browser's monotonic clock. */
let endsAt = null;
let shown = "";

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, body) {
  const headers = { "Content-Type": "application/json" };
  const post = { method: "POST", headers, body: JSON.stringify(body) };
  const response = await fetch(path, body === undefined ? {} : post);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function drawClock() {
  if (endsAt === null) return;
  const left = Math.max(0, Math.round((endsAt - performance.now()) / 1000));
  const [hours, minutes] = [Math.floor(left / 3600), Math.floor(left / 60) % 60];
  const pad = (number) => String(number).padStart(2, "0");
  byId("time-left").textContent = `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(left % 60)}`;
}

function drawLists({ hosts, reports }) {
  // Redrawing an unchanged list would take the focus from its links.
  const lists = JSON.stringify([hosts, reports]);
  if (lists === shown) return;
  shown = lists;
  const hostButton = (host) => element("button", { onclick: () => tryHost(host) }, host);
  const reportLink = (name) => element("a", { href: `/reports/${name}`, download: name }, name);
  byId("hosts").replaceChildren(...hosts.map((host) => element("li", {}, hostButton(host))));
  byId("reports").replaceChildren(...reports.map((name) => element("li", {}, reportLink(name))));
}

async function refresh() {
  const state = await call("/api/state").catch(() => null);
  byId("clock-note").textContent = state ? "then every process ends" : "the instance has ended";
  const reported = performance.now() + (state?.seconds_left ?? 0) * 1000;
  // The server counts whole seconds, and following each report would make the clock stutter.
  if (endsAt === null || Math.abs(reported - endsAt) > 2000) endsAt = reported;
  drawClock();
  if (state) drawLists(state);
}

function verdict({ outcome, status, protocol, text }) {
  if (outcome === "secured") return ["allowed", `The origin proved its name over ${protocol}.`];
  if (outcome === "untrusted") return ["allowed", `The origin answered, but: ${text}`];
  return [outcome === "refused" && status < 500 ? "denied" : "failed", text];
}

async function tryHost(host) {
  const badge = element("span", { className: "badge" }, "trying");
  const detail = element("span", { className: "detail" });
  byId("attempts").prepend(element("li", {}, badge, element("strong", {}, host), detail));
  byId("attempts").children[5]?.remove();
  const outcome = await call("/api/try", host).catch((error) => ({ text: error.message }));
  [badge.textContent, detail.textContent] = verdict(outcome);
  badge.classList.add(badge.textContent);
}

byId("try").onsubmit = (event) => {
  event.preventDefault();
  tryHost(byId("host").value.trim());
};

byId("write").onclick = async () => {
  const problem = await call("/api/reports", null).then(() => "", (error) => error.message);
  byId("report-error").textContent = problem;
  refresh();
};

refresh();
setInterval(refresh, 2000);
setInterval(drawClock, 250);
