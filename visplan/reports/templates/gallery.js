"use strict";
// Cards are shown a page at a time, so that thousands of them stay quick.
const byId = (id) => document.getElementById(id);
const [template, gallery, more, large] = ["other-cards", "cards", "more", "large"].map(byId);
const PAGE = Number(template.dataset.page);
const counts = JSON.parse(template.dataset.counts);
const cards = [...gallery.children, ...template.content.children];
const filters = [...document.querySelectorAll("#filters select")];
let chosen = [];
let enlarged = 0;

// A failure is labelled "kind: reason", and can be chosen by its kind alone.
function choicesFor(select, label) {
  return select.name === "failure" ? [label.split(": ")[0], label] : [label];
}

function matches(labels) {
  return filters.every((select, n) => !select.value || choicesFor(select, labels[n]).includes(select.value));
}

function show(count) {
  for (const card of chosen.slice(gallery.childElementCount, count)) {
    gallery.append(card);
    card.querySelector(".enlarge").hidden = false;
  }
  more.hidden = gallery.childElementCount >= chosen.length;
  // For Back and Reload. The browser's own restoring of the filters would not tell the gallery.
  history.replaceState({ values: filters.map(({ value }) => value), count }, "");
}

function filter(count) {
  const attempts = counts.filter(([labels]) => matches(labels)).reduce((sum, [, own]) => sum + own, 0);
  chosen = cards.filter((card) => matches(JSON.parse(card.dataset.labels)));
  const [all, pictured] = [attempts, chosen.length].map((number) => number.toLocaleString("en"));
  byId("matching").textContent = `Matching attempts: ${all}. Pictured: ${pictured}.`;
  byId("unpictured").hidden = chosen.length === attempts;
  gallery.replaceChildren();
  show(count);
}

function enlarge(place) {
  enlarged = (place + chosen.length) % chosen.length;
  byId("large-card").replaceChildren(chosen[enlarged].cloneNode(true));
  for (const details of large.querySelectorAll("details")) details.open = true;
  byId("place").textContent = `${enlarged + 1} of ${chosen.length}`;
  if (!large.open) large.showModal();
  // The focus may have been in the card that has just gone.
  if (!large.contains(document.activeElement)) byId("close").focus();
  large.scrollTop = 0;
}

filters.forEach((select, n) => {
  const values = [...new Set(counts.flatMap(([labels]) => choicesFor(select, labels[n])))].filter(Boolean);
  values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  select.append(...values.map((value) => new Option(value, value)));
  select.value = values.find((value) => value === history.state?.values[n]) ?? "";
  select.addEventListener("change", () => filter(PAGE));
  select.parentElement.hidden = select.name === "test-set" && values.length < 2;
});

more.addEventListener("click", () => {
  const first = gallery.childElementCount;
  show(first + PAGE);
  chosen[first].querySelector(".enlarge").focus();
});
gallery.addEventListener("click", ({ target }) => {
  if (target.closest(".enlarge, .frame, .steps")) enlarge(chosen.indexOf(target.closest("figure")));
});
byId("previous").addEventListener("click", () => enlarge(enlarged - 1));
byId("next").addEventListener("click", () => enlarge(enlarged + 1));
byId("close").addEventListener("click", () => large.close());
large.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && !event.altKey && !event.metaKey) enlarge(enlarged + step);
});
large.addEventListener("close", () => {
  byId("large-card").replaceChildren();
  show(Math.max(gallery.childElementCount, enlarged + 1));
  chosen[enlarged].querySelector(".enlarge").focus();
});
filter(history.state?.count ?? PAGE);
