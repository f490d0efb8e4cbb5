// Keeps a page up to date. The server draws everything; this fetches the page again and patches
// what differs, so that focus, selection and scrolling stay as they are.

const live = document.getElementById("live");

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || old.action !== fresh.action) {
    old.replaceWith(fresh);
  } else if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
  } else if (!("keep" in old.dataset)) {
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    const had = [...old.childNodes];
    const wanted = [...fresh.childNodes];
    wanted.forEach((node, i) => (had[i] ? patch(had[i], node) : old.append(node)));
    had.slice(wanted.length).forEach((node) => node.remove());
  }
}

function localiseTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const today = date.toDateString() === new Date().toDateString();
    time.textContent = date.toLocaleString([], {
      dateStyle: today ? undefined : "medium",
      timeStyle: "short",
    });
  }
}

// The frame is as tall as its report, so the page has one scroll bar.
function fit(frame) {
  const page = frame.contentDocument?.documentElement;
  if (!page) return;
  const resize = () => (frame.style.height = `${Math.ceil(page.getBoundingClientRect().height)}px`);
  new ResizeObserver(resize).observe(page);
  resize();
}

// A newer report loads out of sight, and then takes the older one's place.
async function showReport(address) {
  const holder = document.getElementById("report");
  const old = holder?.querySelector("iframe");
  if (!address) return old?.remove();
  if (old?.getAttribute("src") === address) return;
  const frame = Object.assign(document.createElement("iframe"), {
    title: "The job's report",
    className: "loading",
    sandbox: "allow-same-origin",
    src: address,
  });
  await new Promise((loaded) => {
    frame.onload = loaded;
    holder.append(frame);
  });
  const folds = (each) => [...(each?.contentDocument?.querySelectorAll("details") ?? [])];
  const before = folds(old);
  folds(frame).forEach((fold, i) => (fold.open = before[i]?.open ?? fold.open));
  fit(frame);
  frame.className = "";
  old?.remove();
}

async function refresh() {
  const response = await fetch(location.href);
  if (response.redirected || response.status === 404) return location.reload();
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const fresh = page.getElementById("live");
  localiseTimes(page);
  await showReport(fresh.dataset.report);
  document.title = page.title;
  patch(live, fresh);
}

document.addEventListener("submit", (event) => {
  const { ask } = event.target.dataset;
  if (ask && !confirm(ask)) event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if ("leads" in target.dataset) location.href = target.value;
});
// Going back must not restore a choice that differs from what the page shows.
addEventListener("pageshow", () => {
  for (const option of document.querySelectorAll("[data-leads] [selected]")) option.selected = true;
});

localiseTimes(document);
for (const frame of document.querySelectorAll("iframe")) {
  frame.onload = () => fit(frame);
  fit(frame);
}
while (live.dataset.every) {
  await new Promise((due) => setTimeout(due, live.dataset.every * (document.hidden ? 5000 : 1000)));
  document.getElementById("offline").hidden = await refresh().then(() => true, () => false);
}
