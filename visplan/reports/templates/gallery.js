"use strict";
// Cards wait in a template, and are shown a page at a time, so that thousands of them stay quick.
const PAGE = 40;
const [template, gallery, more] = ["all-cards", "cards", "more"].map((id) => document.getElementById(id));
const counts = JSON.parse(template.dataset.counts);
const filters = [...document.querySelectorAll("#filters select")];
let chosen = [];

function show(count) {
  gallery.append(...chosen.slice(gallery.childElementCount, count).map((card) => card.cloneNode(true)));
  more.hidden = gallery.childElementCount >= chosen.length;
  // For Back and Reload. The browser's own restoring of the filters would not tell the gallery.
  history.replaceState({ values: filters.map(({ value }) => value), count }, "");
}

function filter(count) {
  const matches = (labels) => filters.every(({ value }, n) => !value || value === labels[n]);
  const attempts = counts.filter(matches).reduce((sum, row) => sum + row.at(-1), 0);
  chosen = [...template.content.children].filter((card) => matches(JSON.parse(card.dataset.labels)));
  const [all, pictured] = [attempts, chosen.length].map((count) => count.toLocaleString("en"));
  document.getElementById("matching").textContent = `Matching attempts: ${all}. Pictured: ${pictured}.`;
  gallery.replaceChildren();
  show(count);
}

filters.forEach((select, n) => {
  const values = [...new Set(counts.map((row) => row[n]))];
  values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  select.append(...values.map((value) => new Option(value, value)));
  select.value = values.find((value) => value === history.state?.values[n]) ?? "";
  select.addEventListener("change", () => filter(PAGE));
});
more.addEventListener("click", () => show(gallery.childElementCount + PAGE));
filter(history.state?.count ?? PAGE);
