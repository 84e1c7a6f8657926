// A button for each text. Only the browser can reach the user's clipboard.

function render({ model, el }) {
  el.classList.add("primlab-copy");
  el.append("copy");
  for (const name of Object.keys(model.get("texts"))) {
    const button = document.createElement("button");
    button.className = "jupyter-button";
    button.textContent = name;
    button.title = `Copy the problem as ${name}`;
    button.addEventListener("click", async () => {
      const text = model.get("texts")[name];
      try {
        await navigator.clipboard.writeText(text);
        button.textContent = "copied";
        setTimeout(() => (button.textContent = name), 900);
      } catch {
        window.prompt("This page may not use the clipboard. Copy from here:", text);
      }
    });
    el.append(button);
  }

  // A text field turns a line break into a space, which would spoil comments and continued lines.
  const keepLineBreaks = (event) => {
    const isLine = event.target.closest?.(".primlab-line, .primlab-other");
    const lines = event.clipboardData.getData("text").trim().split(/\r?\n/);
    if (!isLine || event.defaultPrevented || lines.length < 2) return;
    event.preventDefault();
    document.execCommand("insertText", false, lines.join("\u21b5")); // this one can be undone
  };
  document.addEventListener("paste", keepLineBreaks);
  return () => document.removeEventListener("paste", keepLineBreaks);
}

export default { render };
