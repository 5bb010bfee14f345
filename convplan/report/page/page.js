const rows = [...document.querySelectorAll("tr[data-level]")];
const search = document.querySelector(".finder input");

const levelOf = (row) => Number(row.dataset.level);
const toggleOf = (row) => row.querySelector("[aria-expanded]");

// For each row, the rows of the blocks around it.
const blocksAround = new Map();
const path = [];
for (const row of rows) {
  path.length = levelOf(row);
  blocksAround.set(row, [...path]);
  path.push(row);
}

// Show a row if every block around it is open.
function showFolded() {
  const isFolded = (block) => toggleOf(block).ariaExpanded === "false";
  for (const row of rows) row.hidden = blocksAround.get(row).some(isFolded);
}

function openWayTo(row) {
  for (const block of blocksAround.get(row)) toggleOf(block).ariaExpanded = "true";
}

// Show the rows whose whole name or type holds the search's text, within their blocks.
function showMatches() {
  const text = search.value.trim().toLowerCase();
  const holdsText = (name) => text !== "" && name.toLowerCase().includes(text);
  const matches = new Set(rows.filter(({ dataset }) => [dataset.name, dataset.type].some(holdsText)));
  const shown = new Set([...matches].flatMap((row) => [row, ...blocksAround.get(row)]));
  for (const row of rows) {
    row.classList.toggle("match", matches.has(row));
    row.hidden = !shown.has(row);
  }
  document.querySelector(".finder output").value = text ? `${matches.size} found` : "";
  if (!text) showFolded();
}

function endSearch() {
  search.value = "";
  showMatches();
}

// Go to a row that a finding links to, even where it is folded away.
function showRow(hash) {
  const row = document.getElementById(hash.slice(1));
  if (!blocksAround.has(row)) return;
  openWayTo(row);
  endSearch();
  row.scrollIntoView();
}

// A click on a block among the search's results ends the search, and opens the table there.
function toggle(button) {
  const row = button.closest("tr");
  button.ariaExpanded = String(search.value !== "" || button.ariaExpanded === "false");
  openWayTo(row);
  endSearch();
  row.scrollIntoView({ block: "nearest" });
}

function zoom(step) {
  const { style } = document.querySelector(".diagram");
  const now = Number(style.getPropertyValue("--zoom") || 1);
  style.setProperty("--zoom", step === "fit" ? 1 : Math.min(now * Number(step), 8));
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const button of rows.map(toggleOf).filter(Boolean)) button.ariaExpanded = target.dataset.all;
    endSearch();
  } else if (target.matches("[aria-expanded]")) {
    toggle(target);
  } else if (target.matches("[data-zoom]")) {
    zoom(target.dataset.zoom);
  } else if (target.matches(".finding a")) {
    showRow(target.hash);
  }
});
search?.addEventListener("input", showMatches);
showRow(location.hash);
