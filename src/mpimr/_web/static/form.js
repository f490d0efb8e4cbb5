// Keeps the parts of a job's form in step with each other.

const form = document.getElementById("job");
const { inputs, format } = form.elements;
const warning = document.getElementById("warning");
const formats = [...format.options];
let pending;

// Another job starts with the same inputs.
function carryInputs() {
  for (const link of document.querySelectorAll(".side a")) {
    link.search = inputs.value ? new URLSearchParams({ inputs: inputs.value }) : "";
  }
}

function showWarning() {
  clearTimeout(pending);
  pending = setTimeout(async () => {
    const asked = inputs.value;
    const response = await fetch(`${warning.dataset.source}?${new URLSearchParams({ inputs: asked })}`, {
      headers: { Accept: "application/json" },
    });
    if (!response.ok || asked !== inputs.value) return;
    warning.textContent = (await response.json()).warning;
    const accepted = warning.textContent && warning.textContent === form.elements.warned.value;
    document.getElementById("start").textContent = accepted ? "Start anyway" : "Start job";
  }, 300);
}

function isOn(key) {
  const field = form.elements[key];
  return field.type === "checkbox" ? field.checked : field.selectedOptions[0].text === "true";
}

// Only the formats that suit the switches are listed. If none does, the server says why.
function offerFormats() {
  const chosen = format.value;
  const suits = (option) =>
    Object.entries(JSON.parse(option.dataset.needs)).every(([key, on]) => isOn(key) === on);
  format.replaceChildren(...(formats.some(suits) ? formats.filter(suits) : formats));
  for (const option of formats) {
    if (option.dataset.needs !== "{}") option.text = option.value;
  }
  format.value = chosen;
  if (format.selectedIndex < 0) format.selectedIndex = 0;
}

function inputsChanged() {
  carryInputs();
  showWarning();
}

inputs.addEventListener("input", inputsChanged);
form.addEventListener("change", ({ target }) => target !== format && offerFormats());
addEventListener("pageshow", () => {
  // A user who comes back to this page means a new job, and its fields are restored only now.
  form.elements.form_id.value = Math.random();
  offerFormats();
  if (inputs.value) inputsChanged();
});

const fault = form.querySelector("[aria-invalid], #warning:not(:empty)")?.closest(".field");
fault?.querySelector("input, select, textarea").focus({ preventScroll: true });
fault?.scrollIntoView({ block: "center" });
