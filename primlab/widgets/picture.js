// Shows a picture that Python drew. Pointing at a cell stays in the browser; only a pin or a
// button goes back to the kernel.

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function writeNote(readout, note) {
  const parts = note.split("**").map((words, place) => {
    const part = document.createElement(place % 2 ? "b" : "span");
    part.textContent = words;
    return part;
  });
  readout.replaceChildren(...parts);
}

// The nearest cell in a direction, preferring the same row or column.
function neighbour(from, [dx, dy]) {
  const origin = from.getBBox();
  let best = from;
  let least = Infinity;
  for (const cell of from.ownerSVGElement.querySelectorAll("[data-key]")) {
    const box = cell.getBBox();
    const [x, y] = [box.x - origin.x, box.y - origin.y];
    const ahead = x * dx + y * dy;
    const distance = ahead + 100 * Math.abs(x * dy + y * dx);
    if (ahead > 1 && distance < least) [best, least] = [cell, distance];
  }
  return best;
}

function render({ model, el }) {
  let scene;
  let cells = new Map();
  let lit = [];
  let pointed = null;
  let frame = 0;

  function light() {
    const pinned = model.get("pinned");
    const key = pointed?.dataset.key ?? (pinned in scene.spots ? pinned : scene.example);
    const [note, links] = scene.spots[key] ?? ["", []];
    for (const cell of lit) delete cell.dataset.lit;
    lit = [key, ...links].flatMap((each) => cells.get(each) ?? []);
    for (const cell of lit) cell.dataset.lit = cell.dataset.key === key ? "self" : "linked";
    const readout = el.querySelector(".readout");
    if (!readout) return;
    writeNote(readout, note);
    readout.dataset.hint = key === pinned ? "pinned" : pointed ? "click to pin" : "point at a cell";
  }

  function draw() {
    const focused = el.contains(document.activeElement) && document.activeElement.dataset.action;
    scene = model.get("scene");
    el.innerHTML = scene.markup;
    cells = new Map();
    for (const cell of el.querySelectorAll("[data-key]")) {
      if (!cells.has(cell.dataset.key)) cells.set(cell.dataset.key, []);
      cells.get(cell.dataset.key).push(cell);
    }
    for (const figure of el.querySelectorAll("svg:has(> [data-key])")) figure.tabIndex = 0;
    if (focused) el.querySelector(`[data-action="${focused}"]`)?.focus();
    lit = [...el.querySelectorAll("[data-lit]")];
    pointed = null;
    light();
  }

  function point(cell) {
    if (cell === pointed) return;
    pointed = cell;
    light();
  }

  function pin(key) {
    model.set("pinned", key === model.get("pinned") ? "" : key);
    model.save_changes();
  }

  function activate(target) {
    if (target?.dataset.action) model.send({ action: target.dataset.action });
    else if (target?.dataset.key) pin(target.dataset.key);
  }

  el.addEventListener("mouseover", ({ target }) => {
    // Between two cells of a figure the last one stays lit, or a moving pointer would flicker.
    if (target.dataset.key) point(target);
    else if (!target.closest("svg")) point(null);
  });
  el.addEventListener("mouseleave", () => point(null));
  el.addEventListener("focusout", () => point(null));
  el.addEventListener("click", ({ target }) => activate(target));
  el.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const start = target.querySelector("[data-lit]") ?? target.querySelector("[data-key]");
    const current = target.contains(pointed) ? pointed : start;
    if (key in DIRECTIONS && current) point(neighbour(current, DIRECTIONS[key]));
    else if (key === "Enter" || key === " ") activate(current ?? target);
    else if (key === "Escape") pin("");
    else return;
    event.preventDefault();
  });

  // Of several scenes that arrive within one frame, only the last is drawn.
  model.on("change:scene", () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(draw);
  });
  model.on("change:pinned", light);
  draw();

  // Otherwise JupyterLab takes the arrow keys from a control, and deletes the cell on "d d".
  const keepKeys = ({ target }) => {
    if (target.closest?.(".primlab-panel, .primlab-explorer") && !target.matches(":read-write")) {
      target.dataset.lmSuppressShortcuts = "true";
    }
  };
  document.addEventListener("focusin", keepKeys);
  return () => document.removeEventListener("focusin", keepKeys);
}

export default { render };
