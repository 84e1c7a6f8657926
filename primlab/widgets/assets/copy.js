// A button for each text, since only the browser can reach the user's clipboard, and what else
// the explorer's line needs of the browser.

function render({ model, el }) {
  const whole = make("div", { className: "primlab-whole-line" });
  const waiting = new Map(); // for Python's answer, by the question's id
  let isEdited = false; // a field has changed, and `texts` may not have followed yet

  // Python answers after it has taken every earlier edit: with null if it refused the last.
  function latest(name) {
    if (el.closest(".primlab-frozen")) return Promise.resolve(model.get("texts")[name]);
    const id = Math.random();
    model.send({ id, name });
    return new Promise((resolve) => waiting.set(id, resolve));
  }

  async function write(text) {
    try {
      await navigator.clipboard.writeText(text);
      return true;
    } catch {
      window.prompt("This page may not use the clipboard. Copy from here:", text);
      return false;
    }
  }

  async function copy(button, name) {
    const answer = latest(name);
    button.textContent = "...";
    const known = isEdited ? null : model.get("texts")[name]; // a busy kernel answers late
    let isCopied = known !== null && (await write(known));
    const text = await answer;
    if (text !== null && text !== known) isCopied = await write(text);
    isEdited = text === null;
    button.textContent = isCopied ? "copied" : "refused";
    setTimeout(() => (button.textContent = name), 900);
  }

  el.classList.add("primlab-copy");
  el.append("copy");
  for (const name of Object.keys(model.get("texts"))) {
    const button = make("button", { className: "jupyter-button", textContent: name, title: `Copy as ${name}` });
    button.addEventListener("click", () => copy(button, name));
    el.append(button);
  }

  // The style sheet shows this only when the line is too long for its field.
  function showWholeLine() {
    if (!el.parentElement?.matches(".primlab-top")) return;
    const { line } = model.get("texts");
    const words = line.split(" ").map((word) => make("span", { textContent: word }));
    whole.replaceChildren(...words.flatMap((word) => [word, " "]));
    whole.style.setProperty("--length", line.length);
    if (!whole.parentElement) el.parentElement.append(whole);
  }
  const placed = new ResizeObserver(showWholeLine); // it has no parent until then
  placed.observe(el);

  model.on("change:texts", () => {
    isEdited = false;
    showWholeLine();
  });
  model.on("msg:custom", ({ id, text }) => {
    waiting.get(id)?.(text);
    waiting.delete(id);
  });

  const noteEdit = ({ target }) => {
    const isOwn = el.closest(".primlab-explorer")?.contains(target);
    isEdited ||= isOwn && Boolean(target.closest(".primlab-line, .primlab-problem"));
  };
  // A text field turns a line break into a space, which would spoil comments and continued lines.
  const keepLineBreaks = (event) => {
    const isLine = event.target.closest?.(".primlab-line, .primlab-other");
    const lines = event.clipboardData.getData("text").trim().split(/\r?\n/);
    if (!isLine || event.defaultPrevented || lines.length < 2) return;
    event.preventDefault();
    document.execCommand("insertText", false, lines.join("\u21b5")); // this one can be undone
  };
  document.addEventListener("change", noteEdit, true);
  document.addEventListener("paste", keepLineBreaks);
  return () => {
    placed.disconnect();
    document.removeEventListener("change", noteEdit, true);
    document.removeEventListener("paste", keepLineBreaks);
  };
}

export default { render };
