const rows = [...document.querySelectorAll("tr[data-level]")];
const search = document.querySelector(".finder input");
const state = document.querySelector(".state"); // what a printout says of the table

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
  const folded = "Blocks marked ▸ are folded, and stand for the layers in them.";
  if (state) state.textContent = rows.some((row) => row.hidden) ? folded : "";
}

function openWayTo(row) {
  for (const block of blocksAround.get(row)) toggleOf(block).ariaExpanded = "true";
}

// A block that is found counts for the rows in it.
function sumOf(matches) {
  const outermost = [...matches].filter((row) => !blocksAround.get(row).some((one) => matches.has(one)));
  const atLeast = outermost.some((row) => "atLeast" in row.dataset) ? "at least " : "";
  const total = (figure) => outermost.reduce((sum, row) => sum + BigInt(row.dataset[figure] ?? 0), 0n);
  const [params, macs] = ["params", "macs"].map((figure) => total(figure).toLocaleString("en"));
  return `${matches.size} found` + (matches.size ? `: ${atLeast}${params} parameters, ${macs} MACs` : "");
}

// Show the rows whose whole name or type holds the search's text, within their blocks.
function showMatches() {
  const plain = (words) => words.trim().toLowerCase().replaceAll("×", "x");
  const text = plain(search.value);
  const holdsText = (words) => text !== "" && plain(words).includes(text);
  const wordsOf = (row) => [row.dataset.name, row.dataset.type, row.querySelector(".type")?.textContent ?? ""];
  const matches = new Set(rows.filter((row) => wordsOf(row).some(holdsText)));
  const shown = new Set([...matches].flatMap((row) => [row, ...blocksAround.get(row)]));
  for (const row of rows) {
    row.classList.toggle("match", matches.has(row));
    row.hidden = !shown.has(row);
  }
  document.querySelector(".finder output").value = text ? sumOf(matches) : "";
  state.textContent = `Only the layers that match "${search.value.trim()}" are shown. ${sumOf(matches)}.`;
  if (!text) showFolded();
}

// The table has just become shorter, so its rows may lie above the window.
function showSearch() {
  showMatches();
  const { top } = search.closest("section").getBoundingClientRect();
  if (top < 0) window.scrollBy(0, top);
}

function endSearch() {
  search.value = "";
  showMatches();
}

// Go to a row that a finding or a chart links to, even where it is folded away.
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
  } else if (target.closest(".finding a, .chart a")) {
    showRow(target.closest("a").getAttribute("href"));
  }
});
search?.addEventListener("input", showSearch);
showRow(location.hash);
