// Keeps the parts of a job's form in step with each other.

const form = document.getElementById("job");
const { inputs, format } = form.elements;
const formats = [...format.options];

// Another job starts with the same inputs.
function carryInputs() {
  for (const link of document.querySelectorAll(".side a")) {
    link.search = inputs.value ? new URLSearchParams({ inputs: inputs.value }) : "";
  }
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

inputs.addEventListener("input", carryInputs);
form.addEventListener("change", ({ target }) => target !== format && offerFormats());
addEventListener("pageshow", () => {
  // A user who comes back to this page means a new job, and its fields are restored only now.
  form.elements.form_id.value = Math.random();
  offerFormats();
  if (inputs.value) carryInputs();
});

const fault = form.querySelector("[aria-invalid]")?.closest(".field");
fault?.querySelector("input, select, textarea").focus({ preventScroll: true });
fault?.scrollIntoView({ block: "center" });
