// Shows markup that Python made, reports a click on what has data-action, and saves a file
// that comes in reply. It scrolls into sight when asked to.

function render({ model, el }) {
  let isWaiting = false;

  function draw() {
    const focused = el.contains(document.activeElement) && document.activeElement.dataset.action;
    const scrolled = el.querySelector(".rows")?.scrollTop ?? 0;
    el.innerHTML = model.get("markup");
    if (!focused) return;
    el.querySelector(".rows")?.scrollTo(0, scrolled);
    el.querySelector(`[data-action="${focused}"]`)?.focus({ preventScroll: true });
  }

  function act({ target }) {
    const action = target.closest("[data-action]")?.dataset.action;
    if (!action) return;
    isWaiting = true;
    model.send({ action });
  }

  function save({ name, text }) {
    if (!isWaiting) return; // another view of this widget asked
    isWaiting = false;
    download(name, text);
  }

  function reveal() {
    if (el.closest(".primlab-log")?.contains(document.activeElement)) el.scrollIntoView({ block: "nearest" });
  }

  el.addEventListener("click", act);
  el.addEventListener("keydown", (event) => event.key === "Enter" && act(event));
  model.on("msg:custom", (message) => (message.reveal ? reveal() : save(message)));
  model.on("change:markup", draw);
  draw();
}

export default { render };
