// A text area with see-through letters, over a coloured copy of its text. So selecting, undo and
// input methods are the browser's own.

const INDENT = "    ";
const MOST_REMEMBERED = 8; // edits of one text
const KEYWORDS = `and as assert break class continue def del elif else except finally for from
  global if import in is lambda not or pass raise return try while with yield True False None`;
const TOKENS = {
  comment: /#.*/,
  string: /"""[^]*?(?:"""|$)|'''[^]*?(?:'''|$)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'/,
  meta: /(?<=(?:^|\n) *)@[\w.]+/,
  def: /(?<=\bdef )\w+/,
  keyword: new RegExp(`\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b`),
  builtin: /\b(?:range|prange|len|min|max|abs|int|float|enumerate|zip|divmod)\b/,
  number: /\b\d[\d_]*\.?\d*(?:e[+-]?\d+)?/,
};
const TOKEN = new RegExp(Object.values(TOKENS).map(({ source }) => `(${source})`).join("|"), "g");

function coloured(text) {
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const className = Object.keys(TOKENS)[match.slice(1).findIndex(Boolean)];
    parts.push(text.slice(end, match.index), make("span", { className, textContent: match[0] }));
    end = match.index + match[0].length;
  }
  return [...parts, `${text.slice(end)}\n`];
}

// Unlike setting the value, this can be undone.
const type = (text) => document.execCommand(text ? "insertText" : "delete", false, text);

function changeLines(field, change) {
  const { value, selectionStart: from, selectionEnd: to } = field;
  const start = value.slice(0, from).lastIndexOf("\n") + 1;
  const end = `${value}\n`.indexOf("\n", Math.max(from, to - 1));
  const old = value.slice(start, end);
  const text = change(old.split("\n")).join("\n");
  if (text === old) return;
  field.setSelectionRange(start, end);
  type(text);
  const caret = Math.max(start, from + text.length - old.length);
  field.setSelectionRange(...(from === to ? [caret, caret] : [start, start + text.length]));
}

function toggleComments(lines) {
  const isOff = lines.every((line) => /^\s*(#|$)/.test(line));
  return lines.map((line) => (isOff ? line.replace(/# ?/, "") : line.replace(/\S/, "# $&")));
}

// Gives whether the key was one that edits in its own way.
function edit(field, { key, shiftKey, ctrlKey, metaKey }) {
  const { value, selectionStart: from, selectionEnd: to } = field;
  const before = value.slice(0, from).split("\n").at(-1);
  if (key === "Tab" && shiftKey) {
    changeLines(field, (lines) => lines.map((line) => line.replace(/^ {1,4}/, "")));
  } else if (key === "Tab" && from !== to) {
    changeLines(field, (lines) => lines.map((line) => line && INDENT + line));
  } else if (key === "Tab") {
    type(INDENT.slice(before.length % INDENT.length));
  } else if (key === "Enter") {
    type(`\n${before.match(/^ */)[0]}${/^[^#]*:\s*(#.*)?$/.test(before) ? INDENT : ""}`);
  } else if (key === "Backspace" && from === to && /^ +$/.test(before)) {
    field.setSelectionRange(from - (before.length % INDENT.length || INDENT.length), to);
    type("");
  } else if (key === "/" && (ctrlKey || metaKey)) {
    changeLines(field, toggleComments);
  } else return false;
  return true;
}

// Edits outlive their widget, as when the cell is run again. Each view has a place of its own
// among the last few, so that typing in a new one overwrites nothing.
function remembered(key, own) {
  try {
    const name = `primlab edits: ${key}`;
    const others = JSON.parse(localStorage.getItem(name) ?? "[]").filter(({ view }) => view !== own?.view);
    if (own) localStorage.setItem(name, JSON.stringify([own, ...others].slice(0, MOST_REMEMBERED)));
    return others.map(({ text }) => text);
  } catch {
    return []; // a sandboxed page has no storage
  }
}

function render({ model, el }) {
  const field = make("textarea", { spellcheck: false, wrap: "off", ariaLabel: "kernel source" });
  const numbers = make("div", { className: "numbers", ariaHidden: true });
  const copy = make("div", { className: "copy", ariaHidden: true });
  const mark = make("div", { className: "mark" });
  el.classList.add("primlab-editor", "mathjax_ignore");
  el.append(make("div", { className: "sheet" }));
  el.firstChild.append(mark, numbers, copy, field);
  field.setAttribute("autocapitalize", "off");
  field.dataset.lmSuppressShortcuts = "true"; // JupyterLab's
  const view = Math.random();
  let key, turn, isLeaving, unanswered;
  const send = (kind, text = field.value) => model.send({ kind, key, text, id: unanswered });

  function paint() {
    copy.replaceChildren(...coloured(field.value));
    numbers.textContent = field.value.split("\n").map((_, place) => place + 1).join("\n");
  }

  function follow() {
    const page = model.get("page");
    // Once Python has echoed the last keystroke, any other text was typed in another view.
    if (page.turn !== turn || page.echo === unanswered) unanswered = null;
    if (unanswered === null && field.value !== page.text) field.value = page.text;
    if (page.key !== key) {
      key = page.key;
      el.scrollTop = 0;
      if (!el.closest(".primlab-frozen")) remembered(key).forEach((text) => send("recalled", text));
    }
    turn = page.turn;
    paint();
    mark.hidden = !page.mark;
    mark.dataset.line = page.mark;
    mark.style.setProperty("--line", page.mark);
    const top = mark.offsetTop - el.scrollTop;
    if (page.mark && (top < 0 || top > el.clientHeight - mark.offsetHeight)) {
      el.scrollTop = mark.offsetTop - el.clientHeight / 2;
    }
  }

  field.addEventListener("input", () => {
    paint();
    mark.hidden = true;
    unanswered = Math.random();
    remembered(key, { view, text: field.value });
    send("typed");
  });
  field.addEventListener("scroll", () => field.scrollTo(0, 0)); // the frame scrolls, with the copy
  field.addEventListener("keydown", (event) => {
    const isCommand = event.ctrlKey || event.metaKey;
    const mayLeave = isLeaving && event.key === "Tab"; // Escape, then Tab, moves on
    isLeaving = event.key === "Escape" || (isLeaving && event.key === "Shift");
    event.stopPropagation();
    if (mayLeave || event.isComposing) return;
    if (event.key === "Enter" && (isCommand || event.shiftKey)) send("run");
    else if (event.key === "s" && isCommand) el.dispatchEvent(new KeyboardEvent("keydown", event));
    else if (!edit(field, event)) return;
    event.preventDefault();
  });
  field.addEventListener("contextmenu", (event) => event.stopPropagation());
  model.on("change:page", follow);
  follow();
  return () => model.off("change:page", follow);
}

export default { render };
