// A row is shown if every block above it is open.
function refresh() {
  let deepest = Infinity;
  for (const row of document.querySelectorAll("tr[data-level]")) {
    const level = Number(row.dataset.level);
    row.hidden = level > deepest;
    if (!row.hidden) deepest = row.querySelector('[aria-expanded="false"]') ? level : Infinity;
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-all]")) {
    for (const button of document.querySelectorAll("[aria-expanded]")) {
      button.setAttribute("aria-expanded", target.dataset.all);
    }
  } else if (target.matches("[aria-expanded]")) {
    target.setAttribute("aria-expanded", target.getAttribute("aria-expanded") === "false");
  } else {
    return;
  }
  refresh();
});
