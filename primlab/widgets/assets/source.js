// Takes a log or a graph by paste, drop or file dialog. It travels in parts, since Jupyter's
// server closes the connection on a message of more than 10 MiB.
const PART = 4 << 20;

function render({ model, el }) {
  const hint = model.get("hint");
  const field = make("textarea", { placeholder: hint, ariaLabel: model.get("label") });
  const picker = make("input", { type: "file", hidden: true });
  const button = make("button", { className: "jupyter-button", textContent: "Open a file" });
  el.classList.add("primlab-source");
  el.append(field, button, picker);

  let queue = Promise.resolve();
  function send(blob) {
    field.value = "";
    field.placeholder = "Reading...";
    queue = queue.then(async () => {
      for (let start = 0; start === 0 || start < blob.size; start += PART) {
        const part = await blob.slice(start, start + PART).arrayBuffer();
        const isLast = start + PART >= blob.size;
        model.send({ name: blob.name ?? "", start, isLast }, undefined, [part]);
      }
    }).catch((error) => (field.placeholder = error.message));
  }

  model.on("msg:custom", () => (field.placeholder = hint));
  button.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    if (picker.files[0]) send(picker.files[0]);
    picker.value = "";
  });
  const take = (event, data) => {
    event.preventDefault();
    event.stopPropagation();
    send(data.files[0] ?? new Blob([data.getData("text")]));
  };
  field.addEventListener("paste", (event) => take(event, event.clipboardData));
  field.addEventListener("drop", (event) => take(event, event.dataTransfer));
  field.addEventListener("dragover", (event) => event.preventDefault());
  field.addEventListener("change", () => field.value && send(new Blob([field.value])));
}

export default { render };
