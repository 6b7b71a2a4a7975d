// Every page works without this file. It adds the live list, the keys and the copy button.

const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token"); // a cookie holds it from here on
  history.replaceState(history.state, "", address);
}

const rows = document.querySelector("tbody[data-live]");
const live = document.getElementById("live");
const MOST_ROWS = 500;
const boxes = (state = "") => [...document.querySelectorAll(`input[name=id][type=checkbox]${state}`)];

async function fetchNewRows() {
  const response = await fetch(rows.dataset.live, { signal: AbortSignal.timeout(15000) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  const fresh = new DOMParser().parseFromString(`<table>${await response.text()}`, "text/html").querySelector("tbody");
  if (fresh.rows.length) document.getElementById("none")?.remove();
  rows.dataset.live = fresh.dataset.live;
  if ("restarts" in fresh.dataset) rows.replaceChildren();
  // Someone who has scrolled down or chosen a row keeps that place.
  const anchor = rows.querySelector(":focus") ?? (scrollY ? rows.rows[0] : null);
  const before = anchor?.getBoundingClientRect().top;
  rows.prepend(...fresh.rows);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - before);
  // The oldest rows give way, unless they are in use. The link to older exchanges then begins with them.
  const isInUse = (row) => row.querySelector(":checked, :focus") || row.getBoundingClientRect().top < innerHeight;
  while (rows.rows.length > MOST_ROWS && !isInUse(rows.lastElementChild)) {
    const older = document.querySelector("a[rel=next]");
    const target = new URL(location);
    target.searchParams.set("upto", rows.lastElementChild.dataset.seq);
    older.href = rows.lastElementChild.matches(".gap") ? rows.lastElementChild.querySelector("a").href : target;
    older.hidden = false;
    rows.lastElementChild.remove();
  }
}

async function poll() {
  if (live.checked && !document.hidden) {
    const failed = await fetchNewRows().then(() => false, () => true);
    document.getElementById("stale").hidden = !failed;
  }
  setTimeout(poll, 1000);
}
if (live) setTimeout(poll, 1000);

// A browser restores forms by position when you go back. The rows may have moved by then, so they are kept by id.
const remember = (state) => history.replaceState({ ...history.state, ...state }, "");
rows?.addEventListener("change", () => remember({ ticked: boxes(":checked").map((box) => box.value) }));
rows?.addEventListener("focusin", (event) => remember({ focused: event.target.closest("tr").querySelector("input")?.value }));
live?.addEventListener("change", () => remember({ paused: !live.checked }));
// Going back asks for the rows that were shown, and not for the newest ones. Those then arrive above them.
function setPlace(place) {
  const here = new URL(location);
  for (const name of ["top", "rows"]) here.searchParams.delete(name);
  for (const [name, value] of Object.entries(place)) here.searchParams.set(name, value);
  history.replaceState(history.state, "", here);
}
function keepPlace() {
  const shown = [...rows.querySelectorAll("tr[data-seq]")];
  const at = shown.findIndex((row) => row.matches(":focus-within") || row.getBoundingClientRect().top > 0);
  const first = Math.max(at - MOST_ROWS / 2, 0);
  if (shown.length) setPlace({ top: shown[first].dataset.seq, rows: Math.min(shown.length - first, MOST_ROWS) });
}
if (live) {
  document.addEventListener("click", (event) => event.target.closest("a, .toolbar button") && keepPlace());
  addEventListener("pageshow", () => setPlace({}));
}
addEventListener("pageshow", () => {
  const { ticked = [], focused, paused = false } = history.state ?? {};
  for (const form of document.querySelectorAll("form.fields")) form.reset();
  for (const box of boxes()) box.checked = ticked.includes(box.value);
  boxes().find((box) => box.value === focused)?.closest("tr").querySelector("a").focus();
  if (live) live.checked = !paused;
});

document.addEventListener("keydown", (event) => {
  if (!rows || event.ctrlKey || event.metaKey || event.altKey || event.target.matches(".fields *")) return;
  const row = event.target.closest("tbody tr");
  const next = { j: row ? row.nextElementSibling : rows.rows[0], k: row?.previousElementSibling }[event.key];
  if (event.key === "/") document.querySelector("[type=search]").focus();
  else if (event.key === "x") row?.querySelector("input")?.click();
  else if (next) next.querySelector("a").focus();
  else return;
  event.preventDefault();
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    button.textContent = "Copied";
  });
}
