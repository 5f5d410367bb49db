import "./vega.js";
import charts from "./charts.js";

const SLIDERS = {
  epsilon: { label: "radius ε", start: 0.5, min: 0, max: 5, step: 0.01 },
  mu: { label: "mean μ", start: 1, min: 0.05, max: 3, step: 0.01 },
  sigma: { label: "spread σ", start: 1, min: 0.1, max: 10, step: 0.05 },
  d: { label: "dimension d", start: 100, min: 0, max: 4, step: 0.05, log: true },
  gamma: { label: "bound γ", start: 1, min: 0.1, max: 5, step: 0.05 },
  label_noise: { label: "label noise", start: 0, min: 0, max: 0.49, step: 0.01 },
  n_max: { label: "largest n", start: 100, min: 0.7, max: 6, step: 0.1, log: true },
};
const MODEL = ["d", "mu", "sigma", "gamma", "label_noise"];
const SYMBOLS = { epsilon: "ε", d: "d", mu: "μ", sigma: "σ", gamma: "γ", label_noise: "label noise" };
const STATE = [...Object.keys(SLIDERS), "metric", "sweep"];
const ROWS_SHOWN = 200;
const CURVE_LAYERS = 2;
const [NARROW, WIDEST] = [480, 640];

const element = (id) => document.getElementById(id);
const shown = (value) => (value === null ? "" : String(Number(value.toPrecision(4))));
const views = {};
let sweep = null;
let busy = false;
let outdated = false;

async function ask(route, parameters = {}) {
  const token = element("token").value.trim();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`v1/${route}?${new URLSearchParams(parameters)}`, { headers });
  element("login").hidden = response.status !== 401;
  const body = await response.json();
  if (response.ok) return body;
  throw new Error(body.detail.map(inPlainWords).join(" "), { cause: body.detail[0].type });
}

// The service's messages are for programmers, and call each setting by its name in the API.
function inPlainWords({ loc, msg, type }) {
  const label = SLIDERS[loc[1]]?.label;
  if (type === "too_large") return "These settings take too long to work out. Try less label noise, or a smaller largest n.";
  if (!label) return `${msg.replace(/\.$/, "")}.`;
  const bound = Number(msg.split(" ").at(-1));
  const limit = bound > 0 && bound < 1e-6 ? bound.toExponential() : bound.toLocaleString("en");
  const rules = { greater_than_equal: `at least ${limit}`, less_than_equal: `at most ${limit}`, less_than: `less than ${limit}` };
  return `The ${label} must be ${rules[type] ?? (type.startsWith("int") ? "a whole number" : "a number")}.`;
}

// As plain digits, since the service takes 1000 for a whole number, and not 1e3.
function valueOf(name) {
  const { value } = element(name);
  return value && String(Number(value));
}

// Label noise with a large μ/σ makes each point costly, and a coarser drawing is better than none.
async function askCoarsely(route, parameters, points) {
  try {
    return await ask(route, { ...parameters, points });
  } catch (error) {
    if (error.cause !== "too_large" || points <= 3) throw error;
    return askCoarsely(route, parameters, Math.ceil(points / 3));
  }
}

function complain(error) {
  element("error").hidden = !error;
  element("error").textContent = error ? error.message : "";
  document.body.classList.toggle("stale", Boolean(error));
}

function setValue(name, value) {
  element(name).value = value;
  element(`${name}-slider`).value = SLIDERS[name].log ? Math.log10(value) : value;
}

function addSlider(name, { label, start, min, max, step, log }) {
  const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const slider = make("input", { id: `${name}-slider`, type: "range", min, max, step, ariaLabel: `${label} slider` });
  const box = make("input", { id: name, type: "number", step: "any" });
  element("sliders").appendChild(make("div")).append(make("label", { htmlFor: name, textContent: label }), slider, box);
  setValue(name, start);
  slider.oninput = () => {
    box.value = log ? Math.round(10 ** slider.value) : slider.value;
    refresh();
  };
  slider.onchange = changed;
  box.onchange = () => {
    setValue(name, box.value);
    changed();
  };
}

// The address holds all of the state but the token. It follows "#", so that it never reaches the service.
function changed() {
  const state = new URLSearchParams(STATE.map((name) => [name, element(name).value]).filter(([, value]) => value));
  if (location.hash !== `#${state}`) history.pushState(null, "", `#${state}`);
  refresh();
}

async function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  for (const [name, { start }] of Object.entries(SLIDERS)) setValue(name, state.get(name) ?? start);
  for (const name of ["metric", "sweep"]) {
    element(name).value = state.get(name);
    if (element(name).selectedIndex < 0) element(name).selectedIndex = 0;
  }
  await readSweep();
  if (state.get("sweep") && !sweep) element("verdict").textContent = "The sweep of this link is not in this home.";
  refresh();
}

// One request at a time, and always a last one for where the sliders ended up.
async function refresh() {
  outdated = true;
  if (busy) return;
  busy = true;
  delete document.body.dataset.drawn;
  while (outdated) {
    outdated = false;
    await redraw().then(() => complain(null), complain);
  }
  busy = false;
  document.body.dataset.drawn = "all";
}

async function redraw() {
  const model = Object.fromEntries(MODEL.map((name) => [name, valueOf(name)]));
  const [epsilon, n_max, metric] = [valueOf("epsilon"), valueOf("n_max"), element("metric").value];
  const points = metric.endsWith("gap") ? 60 : Number(model.label_noise) ? 8 : 14;
  const curves = await askCoarsely("curves", { ...model, epsilon, n_max, metric }, points);
  const epsilon_max = Math.min(Math.max(2.5 * model.mu, 1.1 * epsilon), 1e9);
  const [regimes, map] = await Promise.all([
    ask("regimes", { ...model, epsilon }),
    askCoarsely("map", { ...model, n_max, epsilon_max }, 40),
  ]);
  element("answer").textContent = metric === "loss_gap" ? answer(regimes) : compared(curves, metric);
  await drawCurves(curves, metric, showMeasurements({ ...curves.model, epsilon: Number(epsilon) }, metric));
  await drawMap(map, Number(epsilon));
}

function answer({ regimes: [exact, hayes], bayes_accuracy, note }) {
  let first = "Robust training has the smaller loss gap at every n.";
  if (exact.epsilon === 0) first = "At ε = 0, robust training is standard training.";
  else if (note) first = "Under label noise the boundary has no formula, but the map's colours are exact.";
  else if (exact.crossover_n !== null) {
    const from = Math.floor(exact.crossover_n) + 1;
    const before = from > 1 ? `, and the smaller one below that. The curves cross at ${shown(exact.crossover_n)}` : "";
    first = `Robust training has the larger loss gap from n = ${from.toLocaleString("en")} on${before}.`;
  }
  const root = hayes.root_n === null ? "" : ` The gap of Eq. 13 is negative above n = ${shown(hayes.root_n)}.`;
  return `${first}${root} The Bayes accuracy is ${bayes_accuracy.toFixed(4)}.`;
}

function compared({ n, curves }, metric) {
  const [standard, robust] = ["standard", "robust_exact"].map((name) => curves.find(({ estimator }) => estimator === name).values);
  const known = n.map((size, index) => ({ size, robust: robust[index], standard: standard[index] }))
    .filter((point) => point.robust !== null && point.standard !== null);
  const name = element("metric").selectedOptions[0].text.toLowerCase().replace("auc", "AUC").replace("fisher", "Fisher");
  if (!known.length) return `There is no prediction of the ${name} for these settings.`;
  const stretches = [];
  for (const { size, robust, standard } of known) {
    const way = shown(robust) === shown(standard) ? "equal to four digits" : robust > standard ? "higher" : "lower";
    if (stretches.at(-1)?.way === way) stretches.at(-1).to = size;
    else stretches.push({ way, from: size, to: size });
  }
  const whole = (size) => Math.round(size).toLocaleString("en");
  // The curves are known only at some sizes, so a change lies somewhere between two of them.
  const clauses = stretches.map(({ way, from, to }, index) => {
    if (!index) return `${way} ${stretches.length > 1 ? "at first" : `at every size drawn, from n = ${whole(from)} to ${whole(to)}`}`;
    const before = stretches[index - 1].to;
    return `${way} from ${from - before > 1 ? `somewhere between n = ${whole(before)} and` : "n ="} ${whole(from)}`;
  });
  const last = known.at(-1);
  const subject = metric === "generalisation_gap" ? "test loss" : name;
  const values = metric === "generalisation_gap" ? `the difference is ${shown(last.robust)}` : `it is ${shown(last.robust)}, against ${shown(last.standard)}`;
  return `Against standard training, robust training's ${subject} is ${clauses.join(", and ")}. At n = ${whole(last.size)} ${values}.`;
}

// A chart is laid out for the width that it has. Scaling it down would make its text too small to read.
async function draw(id, spec, layers, datasets) {
  const width = Math.min(element(id).clientWidth, WIDEST);
  const legend = { ...spec.config.legend, ...(width < NARROW ? { orient: "bottom", direction: "vertical", layout: { direction: "vertical" } } : {}) };
  const sized = { ...spec, width, autosize: { type: "fit-x", contains: "padding" }, config: { ...spec.config, legend } };
  const drawing = await vegaEmbed(document.createElement("div"), { ...sized, layer: layers, datasets }, {
    renderer: "svg",
    actions: false,
  });
  views[id]?.finalize();
  views[id] = drawing;
  element(id).replaceChildren(drawing.view.container());
}

function drawCurves({ n, curves }, metric, points) {
  const all = curves.flatMap(({ estimator, values }) =>
    values.map((value, index) => ({ curve: charts.labels[estimator], n: n[index], value })),
  );
  const lines = all.filter(({ value }) => value !== null);
  // The Fisher bound is infinite at n = 1, which needs no warning.
  element("missing").hidden = all.every(({ n, value }) => value !== null || (n === 1 && lines.length));
  if (!lines.length) return element("curves").replaceChildren();
  const spec = structuredClone(charts.curves[metric]);
  const methods = [...new Set(points.map(({ method }) => method))];
  for (const { encoding } of spec.layer.slice(CURVE_LAYERS)) {
    for (const channel of [encoding.color, encoding.shape]) if (channel) channel.legend.values = methods;
  }
  return draw("curves", spec, spec.layer.slice(0, points.length ? undefined : CURVE_LAYERS), { lines, points });
}

function drawMap(map, epsilon) {
  const [across, up] = [map.n_edges, map.epsilon_edges];
  const cells = map.log10_ratio
    .flatMap((row, j) => row.map((ratio, i) => ({ ratio, n: across[i], n2: across[i + 1], epsilon: up[j], epsilon2: up[j + 1] })));
  const boundary = map.crossover_n
    .map((n, j) => ({ n, epsilon: map.epsilon[j] }))
    .filter(({ n }) => n !== null && n >= across[0] && n <= across.at(-1));
  element("grey").hidden = cells.every(({ ratio }) => ratio !== null);
  const layers = charts.map.layer.filter(({ data }) => boundary.length || data.name !== "boundary");
  return draw("map", charts.map, layers, { cells, boundary, here: [{ epsilon }] });
}

function settingOf(point) {
  return Object.entries(SYMBOLS).map(([name, symbol]) => `${symbol} = ${point[name]}`).join(", ");
}

// Points are drawn only over the curves of the very model that they were measured on.
function showMeasurements(current, metric) {
  const here = settingOf(current);
  const matches = Boolean(sweep?.settings.has(here));
  const rows = (matches ? sweep.points : []).filter(
    (point) => point.metric === metric && settingOf(point.method === "standard" ? { ...point, epsilon: current.epsilon } : point) === here,
  );
  element("setting").value = here;
  element("moved").hidden = matches || !sweep?.settings.size;
  element("residuals").hidden = !rows.length;
  const body = element("residuals").tBodies[0];
  body.replaceChildren();
  for (const row of rows.slice(0, ROWS_SHOWN)) {
    const line = Object.assign(body.insertRow(), { className: row.verdict });
    const numbers = [row.value, row.prediction, row.standard_error].map(shown);
    for (const text of [row.label, ...numbers, row.residual?.toFixed(2) ?? "", row.verdict]) line.insertCell().textContent = text;
  }
  const notes = new Set(rows.map(({ note }) => note));
  if (rows.length) notes.add("Bars span two standard errors each way, and hollow points have no prediction.");
  else if (matches) notes.add("Sweeps measure the loss gap and the two membership metrics. Choose one of those.");
  if (rows.length > ROWS_SHOWN) notes.add(`The table has the first ${ROWS_SHOWN} of ${rows.length} points.`);
  element("notes").textContent = [...notes].join(" ");
  return rows.map((row) => ({
    ...row,
    low: row.value - 2 * row.standard_error,
    high: row.value + 2 * row.standard_error,
    hole: row.prediction === null ? 20 : 0,
  }));
}

async function readSweep() {
  const id = element("sweep").value;
  delete document.body.dataset.drawn;
  sweep = null;
  element("verdict").textContent = id ? "Reading the sweep…" : "";
  if (id) {
    const found = await ask(`sweeps/${id}`);
    if (id !== element("sweep").value) return;
    const points = found.points.map(({ measurement, ...judged }) => ({ ...measurement, ...judged }));
    const robust = points.filter(({ method }) => method !== "standard");
    sweep = { points, settings: new Map((robust.length ? robust : points).map((point) => [settingOf(point), point])) };
    element("verdict").textContent = `The whole sweep: ${found.verdict}. ${found.summary}`;
    element("setting").replaceChildren(...[...sweep.settings.keys()].map((name) => new Option(name)));
  }
  element("setting-label").hidden = !sweep?.settings.size;
}

async function chooseSweep() {
  await readSweep();
  if (sweep) setValue("n_max", sweep.points.reduce((largest, { n }) => Math.max(largest, n), 5));
  chooseSetting();
}

function chooseSetting() {
  const point = sweep?.settings.get(element("setting").value);
  if (point) for (const name of Object.keys(SYMBOLS)) setValue(name, point[name]);
  changed();
}

async function start() {
  try {
    const sweeps = await ask("sweeps");
    const options = sweeps.map(({ id, name, state }) => new Option(`${name} (${id.slice(0, 8)}, ${state})`, id));
    element("sweep").replaceChildren(new Option("none", ""), ...options);
    await restore();
    if (!sweeps.length) element("verdict").textContent = "This home has no Gaussian sweep yet. Try: leakgrid run hayes-gaussian";
  } catch (error) {
    element("verdict").textContent = error.message;
    refresh();
  }
}

for (const [name, settings] of Object.entries(SLIDERS)) addSlider(name, settings);
element("metric").onchange = changed;
let drawnFor = innerWidth;
addEventListener("resize", () => drawnFor !== (drawnFor = innerWidth) && refresh());
addEventListener("popstate", () => restore().catch(complain));
element("sweep").onchange = () => chooseSweep().catch(complain);
element("setting").onchange = chooseSetting;
element("login").onsubmit = (event) => {
  event.preventDefault();
  start();
};
start();
