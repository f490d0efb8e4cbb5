// The file picker. Names go into the page only as text.

const dialog = document.getElementById("picker");
const [crumbs, filter, list] = ["nav", "input", "ul"].map((tag) => dialog.querySelector(tag));
let field, folder = "", asked = 0;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const button = (className, onclick, ...children) =>
  make("button", { type: "button", className, onclick }, ...children);
const remark = (text) => make("li", { className: "remark" }, text);

function choose(value) {
  const kept = field.tagName === "TEXTAREA" && field.value.trim();
  field.value = kept ? `${kept}\n${value}` : value;
  dialog.close();
  field.focus();
}

function row({ name, value, folder: isFolder, note }) {
  const label = [make("span", {}, name), make("small", {}, note)];
  if (!isFolder) return make("li", {}, button("file", () => choose(value), ...label));
  const whole = field.id === "inputs" ? [button("whole", () => choose(value), "Use folder")] : [];
  return make("li", {}, button("folder", () => enter(value), ...label), ...whole);
}

function enter(path) {
  [folder, filter.value] = [path, ""];
  const parts = path ? path.split("/") : [];
  crumbs.replaceChildren(
    ...["Data", ...parts].map((name, depth) =>
      button("quiet", () => enter(parts.slice(0, depth).join("/")), name),
    ),
  );
  filter.focus();
  return load();
}

async function load() {
  const mine = ++asked;
  const query = new URLSearchParams({ in: folder, find: filter.value });
  const found = await fetch(`${dialog.dataset.source}?${query}`, {
    headers: { Accept: "application/json" },
  })
    .then((response) => response.json())
    .catch(() => ({ error: "The server does not answer." }));
  if (mine !== asked) return; // a later request has replaced this one
  if (found.error) return list.replaceChildren(remark(found.error));
  list.replaceChildren(...found.entries.map(row));
  if (found.more) list.append(remark(`${found.more} more; filter to find them`));
  if (found.results.length) list.append(remark("Your results"), ...found.results.map(row));
  if (!list.children.length) list.append(remark("Nothing here"));
}

filter.oninput = load;
for (const opener of document.querySelectorAll("[data-browse]")) {
  opener.onclick = async () => {
    field = document.getElementById(opener.dataset.browse);
    await enter(folder);
    dialog.showModal();
  };
}
