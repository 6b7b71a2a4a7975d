// Every page works without this file. It adds the live list, the keys and the copy button.

const address = new URL(location);
if (address.searchParams.has("token")) {
  address.searchParams.delete("token"); // a cookie holds it from here on
  history.replaceState(null, "", address);
}

const rows = document.querySelector("tbody[data-live]");
const live = document.getElementById("live");
const MOST_ROWS = 500;

async function addNewRows() {
  if (live.checked && !document.hidden) {
    const response = await fetch(rows.dataset.live).catch(() => null);
    if (response?.ok) {
      const fresh = new DOMParser().parseFromString(`<table>${await response.text()}`, "text/html").querySelector("tbody");
      if (fresh.rows.length) document.getElementById("none")?.remove();
      rows.dataset.live = fresh.dataset.live;
      rows.prepend(...fresh.rows);
      while (rows.rows.length > MOST_ROWS) rows.lastElementChild.remove();
    }
  }
  setTimeout(addNewRows, 1000);
}
if (live) setTimeout(addNewRows, 1000);

document.addEventListener("keydown", (event) => {
  if (!rows || event.ctrlKey || event.metaKey || event.altKey || event.target.matches(".fields *")) return;
  const row = event.target.closest("tbody tr");
  const next = { j: row ? row.nextElementSibling : rows.rows[0], k: row?.previousElementSibling }[event.key];
  if (event.key === "/") document.querySelector("[type=search]").focus();
  else if (event.key === "x") row?.querySelector("input").click();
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
