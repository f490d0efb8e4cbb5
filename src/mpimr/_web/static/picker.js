// The file picker.

import { button, make } from "./elements.js";

const dialog = document.getElementById("picker");
const [crumbs, filter, list] = ["nav", "input", "ul"].map((tag) => dialog.querySelector(tag));
const [dataTab, resultsTab] = dialog.querySelectorAll(".tab");
const useFolder = document.getElementById("use-folder");
let field, asked = 0;
let trail = []; // the folders that have been entered; null while the results are shown

const remark = (text) => make("li", { className: "remark" }, text);

function choose(value) {
  const kept = field.tagName === "TEXTAREA" && field.value.trim();
  field.value = kept ? `${kept}\n${value}` : value;
  field.dispatchEvent(new Event("input"));
  dialog.close();
  field.focus();
}

function row(entry) {
  const { name, value, detail = "", note } = entry;
  const label = [make("span", {}, name, make("small", {}, detail)), make("small", {}, note)];
  if (!entry.folder) return make("li", {}, button("file", () => choose(value), ...label));
  const whole = field.id === "inputs" ? [button("whole", () => choose(value), "Use folder")] : [];
  return make("li", {}, button("folder", () => enter([...trail, name]), ...label), ...whole);
}

function enter(folders) {
  [trail, filter.value] = [folders, ""];
  [dataTab.ariaPressed, resultsTab.ariaPressed] = [Boolean(trail), !trail];
  crumbs.replaceChildren(
    ...(trail ? ["Data", ...trail] : []).map((name, depth) =>
      button("quiet", () => enter(trail.slice(0, depth)), name),
    ),
  );
  useFolder.hidden = true;
  list.inert = true; // its rows are of the folder that has been left
  filter.focus();
  return load();
}

// The server answers a form that has no session with the sign-in page, and keeps the form.
function signIn() {
  field.form.submit();
  return { error: "You were signed out." };
}

async function load(skip = 0) {
  const mine = ++asked;
  const query = new URLSearchParams({ in: trail?.join("/") ?? "", find: filter.value, skip });
  const found = await fetch(`${dialog.dataset.source}?${query}`, {
    headers: { Accept: "application/json" },
  })
    .then((response) => (response.status === 401 ? signIn() : response.json()))
    .catch(() => ({ error: "The server does not answer." }));
  if (mine !== asked) return; // a later request has replaced this one
  list.inert = false;
  if (found.error) return list.replaceChildren(remark(found.error));

  const [entries, more] = trail ? [found.entries, found.more] : [found.results, found.more_results];
  if (skip) list.lastChild.remove();
  else list.replaceChildren();
  list.append(...entries.map(row));
  if (more) list.append(make("li", {}, button("more", () => load(found.next), `Show more (${more})`)));
  if (!list.children.length) list.append(remark("Nothing here"));
  useFolder.hidden = !trail || field.id !== "inputs";
  useFolder.onclick = () => choose(found.value);
}

filter.oninput = () => load();
dataTab.onclick = () => enter([]);
resultsTab.onclick = () => enter(null);
for (const opener of document.querySelectorAll("[data-browse]")) {
  opener.onclick = async () => {
    field = document.getElementById(opener.dataset.browse);
    await enter(trail);
    dialog.showModal();
  };
}
