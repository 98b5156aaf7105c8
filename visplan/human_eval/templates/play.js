// One puzzle after another: its clock, the work on it so far, and the rest before the next one.
const TOOLS = { pen, click: clicks, text: {} };
const STORE_MILLISECONDS = 1000;
const textBox = byId("text");

let turn = null; // the puzzle on the sheet, and what has been done with it
let pendingKeep;

const isAnswering = () => turn !== null && !turn.isFinished;

// It goes on with any earlier work on this puzzle, and with its clock.
async function showPuzzle(item) {
  if (item.done === item.total) return showFarewell(item.farewell);
  const picture = await decoded(sheet, item.picture);
  const fresh = { points: [], text: "", think_seconds: 0, draw_seconds: 0 };
  const work = furthest(fresh, item.work, stored(workKey({ ...person, item: item.item })));
  const now = performance.now();
  turn = {
    item,
    tool: TOOLS[item.tool],
    points: work.points,
    shown: now - 1000 * (work.think_seconds + work.draw_seconds),
    started: work.points.length || work.draw_seconds ? now - 1000 * work.draw_seconds : null,
  };

  const isTyped = item.tool === "text";
  document.body.dataset.tool = item.tool;
  Object.assign(textBox, { value: work.text, readOnly: false });
  byId("typing").hidden = !isTyped;
  byId("pause").hidden = true;
  byId("submit").classList.toggle("unseen", !isTyped);
  byId("next").classList.add("unseen");
  enable(["submit", "give-up"], true);
  showWork(item, item.instructions, [picture]);
  // On a phone, the keyboard would cover the puzzle. Give up never gets the focus, or Enter twice would press it.
  (isTyped && press.pointerType !== "touch" ? textBox : sheet).focus();
  turn.tool.resume?.();
}

function workSoFar() {
  const now = performance.now();
  const drawn = turn.tool.drawnSoFar?.() ?? turn;
  const started = Math.min(now, drawn.started ?? now); // a touch screen stamps events by its own clock
  return {
    ...person,
    item: turn.item.item,
    points: [...drawn.points],
    text: textBox.value.toWellFormed?.() ?? textBox.value, // the length limit can cut an emoji in half
    think_seconds: Math.max(0, started - turn.shown) / 1000,
    draw_seconds: (now - started) / 1000,
  };
}

// The server's copy lets the work go on in another browser.
function keepWork() {
  if (!isAnswering()) return;
  const work = workSoFar();
  storeWork(work);
  post("/work", work);
}

async function finish(more = {}) {
  if (!isAnswering()) return;
  const answer = { ...workSoFar(), ...more };
  turn.isFinished = true;
  stroke = tap = null; // a finger may still be on the picture
  textBox.readOnly = true;
  enable(["submit", "give-up"], false);
  say();
  const { saved } = await save(answer);
  if (saved && turn.item.done + 1 === turn.item.total) return showFarewell();
  document.body.classList.add("resting");
  byId("pause").hidden = false;
  byId("next").classList.remove("unseen");
  enable(["next"], true);
  byId("next").focus();
}

// It does not try again by itself, because the clock would start with nobody watching.
async function showNextPuzzle() {
  enable(["next"], false);
  const item = await askForItem();
  if (item.trouble) {
    enable(["next"], true);
    say("The next puzzle did not come. Press Next to try again.", item.trouble);
    return;
  }
  showStatus();
  say(item.message);
  await showPuzzle(item);
}

function listenToSheet() {
  sheet.addEventListener("painted", () => turn.points.forEach((_, number) => turn.tool.ink(number)));
  for (const name of ["pointerdown", "pointermove", "pointerup", "pointercancel"]) {
    sheet.addEventListener(name, (event) => {
      const isOtherButton = name === "pointerdown" && event.button !== 0;
      if (isAnswering() && !isOtherButton && !isSecondFinger(event)) turn.tool[name]?.(event);
    });
  }
  // The second finger of a pinch may land beside the picture.
  addEventListener("pointerdown", (event) => {
    if (isAnswering() && isSecondFinger(event)) turn.tool.secondFinger?.(event);
  });
  // A finger that rests on the picture would open the browser's menu.
  sheet.oncontextmenu = (event) => event.preventDefault();
}

textBox.oninput = () => {
  if (!isAnswering()) return;
  turn.started ??= performance.now();
  storeWork(workSoFar());
  clearTimeout(pendingKeep);
  pendingKeep = setTimeout(keepWork, STORE_MILLISECONDS);
};
byId("submit").onclick = () => {
  if (turn.points.length || textBox.value.trim()) finish();
  else textBox.focus();
};
byId("give-up").onclick = () => finish({ text: "", gave_up: true });
byId("next").onclick = showNextPuzzle;
addEventListener("pagehide", keepWork);
// A phone may end a page in the background without telling it, and any browser may crash.
document.onvisibilitychange = () => document.hidden && keepWork();
setInterval(() => isAnswering() && storeWork(workSoFar()), STORE_MILLISECONDS);
listenToSheet();
openPage(showPuzzle);
