// Lists the variables of each input under the field, with their axes. A click chooses one.

import { button, make } from "./elements.js";

const MOST_INPUTS = 6; // that are described
const PAUSE = 300; // milliseconds after the last key
const inputs = document.getElementById("inputs");
const panel = document.getElementById("variables");
let timer, asked = 0;

const lines = () => inputs.value.split("\n").map((line) => line.trim()).filter(Boolean);

function choose(line, at, value) {
  inputs.value = lines().map((each, i) => (i === at && each === line ? value : each)).join("\n");
  inputs.dispatchEvent(new Event("input"));
}

async function describe(line, at) {
  const address = `${panel.dataset.source}?${new URLSearchParams({ input: line })}`;
  const { file, variables = [] } = await fetch(address, { headers: { Accept: "application/json" } })
    .then((response) => response.json())
    .catch(() => ({}));
  if (!variables.length) return "";
  const rows = variables.map(({ name, value, chosen, meaning = "", sizes = "" }) => {
    const parts = [make("b", {}, name), make("span", {}, meaning), make("code", {}, sizes)];
    const row = button("variable", () => choose(line, at, value), ...parts);
    return Object.assign(row, { value, ariaPressed: chosen });
  });
  const chosen = variables.find((variable) => variable.chosen);
  const title = chosen ? `In ${file}` : `Choose a variable of ${file}`;
  const ranges = make("p", { className: "hint" }, chosen?.ranges?.join(" · ") ?? "");
  return make("fieldset", {}, make("legend", {}, title), make("div", {}, ...rows), ranges);
}

async function show() {
  const mine = ++asked;
  const described = await Promise.all(lines().slice(0, MOST_INPUTS).map(describe));
  if (mine !== asked) return; // a later request has replaced this one
  const focused = panel.contains(document.activeElement) && document.activeElement.value;
  panel.replaceChildren(...described);
  for (const row of panel.querySelectorAll("[aria-pressed=true]")) {
    row.parentNode.scrollTop = row.offsetTop - row.parentNode.clientHeight / 2;
    if (row.value === focused) row.focus({ preventScroll: true });
  }
}

inputs.addEventListener("input", ({ isTrusted }) => {
  clearTimeout(timer);
  timer = setTimeout(show, isTrusted ? PAUSE : 0);
});
addEventListener("pageshow", show);
