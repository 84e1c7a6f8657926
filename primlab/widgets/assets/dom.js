// What comes before each of the scripts that need it.
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

function download(name, content) {
  const href = URL.createObjectURL(new Blob([content]));
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
