// Asks Python for a file, and hands it to the browser as a download.

const NAMES = { ".html": "Page", ".svg": "SVG", ".png": "PNG", ".pdf": "PDF" };
const PAGE = "One page that needs no Python and no network";

function render({ model, el }) {
  const asking = new Map(); // the buttons that wait for a file, by the question's id
  const message = make("span", { role: "status" });
  const bare = make("input", { type: "checkbox" });

  function offer(suffix, textContent) {
    const title = suffix === ".html" ? PAGE : `Download as ${textContent}`;
    const button = make("button", { className: "jupyter-button", textContent, title });
    button.onclick = ({ detail }) => {
      if (detail > 1 || button.ariaBusy) return; // a double click is meant as one
      const id = Math.random();
      asking.set(id, button);
      button.ariaBusy = true;
      message.textContent = "";
      model.send({ id, suffix, bare: bare.checked && suffix !== ".html" });
    };
    return button;
  }

  model.on("msg:custom", ({ id, suffix, bare: isBare, error }, [content] = []) => {
    if (!asking.has(id)) return; // another view of this widget asked
    asking.get(id).ariaBusy = null;
    asking.delete(id);
    if (error) return void (message.textContent = error);
    download(model.get("stem") + (isBare ? "-grid" : "") + suffix, content);
  });

  const suffixes = model.get("suffixes");
  if (suffixes.length === 1) return void el.append(message, offer(suffixes[0], "Save"));

  const formats = make("span", { hidden: true });
  if (model.get("has_grid")) {
    const label = make("label", { title: "An image of the cells alone, with no headings or notes" });
    formats.appendChild(label).append(bare, "bare grid");
  }
  formats.append(...suffixes.map((suffix) => offer(suffix, NAMES[suffix])));
  const toggle = make("button", { className: "jupyter-button", textContent: "Save", ariaExpanded: false });
  toggle.onclick = () => {
    toggle.ariaExpanded = formats.hidden;
    formats.hidden = !formats.hidden;
    message.textContent = "";
  };
  el.append(toggle, formats, message);
}

export default { render };
