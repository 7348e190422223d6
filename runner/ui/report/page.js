"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const toolbar = document.querySelector(".toolbar");
const search = document.getElementById("search");
const chips = all("[data-mark]");
const cells = new Map(all(".map a").map((cell) => [cell.hash.slice(1), cell]));
const rows = all(".item").map((node) => ({ node, marks: (node.dataset.marks || "").split(" "), text: null }));

function filter() {
  const wanted = chips.filter((chip) => chip.ariaPressed === "true").map((chip) => chip.dataset.mark);
  const words = stepAskedFor() ? "" : search.value.trim().toLowerCase();
  const active = wanted.length > 0 || words !== "";
  let shown = 0;
  for (const row of rows) {
    const marked = !wanted.length || wanted.some((mark) => row.marks.includes(mark));
    const matches = marked && (!words || (row.text ??= row.node.textContent.toLowerCase()).includes(words));
    row.node.hidden = !matches;
    cells.get(row.node.id)?.classList.toggle("out", !matches);
    shown += matches;
  }
  for (const turn of all(".turn")) turn.hidden = active && !turn.querySelector(".item:not([hidden])");
  document.getElementById("count").value = active ? `${shown} of ${rows.length} rows` : "";
}

function stepAskedFor() {
  return /^#\d+$/.test(search.value) ? document.getElementById(`step-${search.value.slice(1)}`) : null;
}

function reveal(node) {
  if (!node) return;
  if (node.hidden) {
    search.value = "";
    for (const chip of chips) chip.ariaPressed = "false";
    filter();
  }
  node.open = true;
  node.scrollIntoView();
}

function unfold(open) {
  for (const { node } of rows) if (!open || !node.hidden) node.open = open;
}

for (const chip of chips) {
  chip.addEventListener("click", () => {
    chip.ariaPressed = String(chip.ariaPressed !== "true");
    filter();
  });
}
search.addEventListener("input", filter);
search.addEventListener("keydown", (event) => event.key === "Enter" && reveal(stepAskedFor()));
document.getElementById("unfold").addEventListener("click", () => unfold(true));
document.getElementById("fold").addEventListener("click", () => unfold(false));
// A click on the link that is already in the address changes no hash.
document.addEventListener("click", (event) => reveal(document.getElementById(event.target.closest("a")?.hash.slice(1))));
addEventListener("hashchange", () => reveal(document.getElementById(location.hash.slice(1))));
toolbar.hidden = false;
reveal(document.getElementById(location.hash.slice(1)));
