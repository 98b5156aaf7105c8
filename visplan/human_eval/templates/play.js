"use strict";
const byId = (id) => document.getElementById(id);
const { mode } = document.body.dataset;
const reviewing = mode === "review";
const [sheet, typing] = ["sheet", "typing"].map(byId);
const MOST_POINTS = 20000;
const DOUBLE_CLICK = { milliseconds: 500, pixels: 24 };
let person;
let session = ""; // which puzzles and folder the server had when it sent the current item
let turn = null; // what is on the sheet, and what has been done with it
let pictures = []; // pairs of a canvas and what it shows
let press = { time: -Infinity }; // the latest one, of a mouse button or a finger

function say(message = "") {
  Object.assign(byId("message"), { textContent: message, hidden: !message });
}

function send(path, values, options) {
  const body = JSON.stringify({ ...person, ...values });
  return fetch(path, { method: "POST", headers: { "Visplan-Session": session }, body, ...options });
}

// It asks until the server has answered, so that no answer is lost while that is away.
// A request that the server refuses would be refused again, so that ends the asking too.
async function post(path, values) {
  for (;;) {
    let trouble = "The server does not answer.";
    try {
      const reply = await send(path, values);
      if (reply.ok) return { ...(await reply.json()), session: reply.headers.get("Visplan-Session") };
      trouble = await reply.text();
      if (reply.status === 400) return { refusal: trouble };
    } catch {}
    byId("trouble").firstChild.textContent = trouble;
    byId("trouble").hidden = false;
    await new Promise((resolve) => (byId("retry").onclick = resolve));
    byId("trouble").hidden = true;
  }
}

async function decoded(canvas, source) {
  const picture = Object.assign(new Image(), { src: source });
  await picture.decode();
  return [canvas, picture];
}

// As large as the room allows. Two pictures stand side by side or one above the other.
function paint() {
  const room = byId("pictures");
  if (!pictures.length || !room.clientWidth) return;
  const caption = room.querySelector("figcaption")?.offsetHeight ?? 0;
  const zoomIn = (across, down, { width, height }) =>
    Math.min((room.clientWidth / across - 8) / width, (room.clientHeight / down - 8 - caption) / height);
  const [[, first]] = pictures;
  const isStacked = zoomIn(1, pictures.length, first) > zoomIn(pictures.length, 1, first);
  room.style.flexDirection = isStacked ? "column" : "row";
  for (const [canvas, picture] of pictures) {
    const zoom = isStacked ? zoomIn(1, pictures.length, picture) : zoomIn(pictures.length, 1, picture);
    canvas.style.width = `${picture.width * zoom}px`;
    canvas.width = picture.width * zoom * devicePixelRatio;
    canvas.height = picture.height * zoom * devicePixelRatio;
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  }
  turn?.points.forEach((_, number) => ink(number));
}

function ink(number) {
  const { item, points } = turn;
  const inPixels = ([x, y]) => [x * sheet.width, y * sheet.height];
  const context = sheet.getContext("2d");
  context.beginPath();
  if (item.tool === "click") {
    context.arc(...inPixels(points[number]), 0.28 * cellSide(0) * sheet.width, 0, 2 * Math.PI);
    return context.fill();
  }
  Object.assign(context, { strokeStyle: "#006bb7", lineCap: "round", lineWidth: item.pen * sheet.width });
  context.moveTo(...inPixels(points[Math.max(0, number - 1)]));
  context.lineTo(...inPixels(points[number]));
  context.stroke();
}

async function showNext(message = "") {
  byId("pause").hidden = true;
  const item = await post("/next");
  if (item.refusal) {
    byId("welcome").hidden = false;
    return say(item.refusal);
  }
  session = item.session;
  if (!session.startsWith(mode)) return location.reload();
  person.group = item.group ?? person.group;
  say([message, item.message].filter(Boolean).join(" "));
  if (item.done === item.total) {
    byId("progress").textContent = `That was the last one. Thank you. ${item.farewell ?? ""}`;
    return;
  }
  pictures = [await decoded(sheet, item.picture)];
  if (reviewing) pictures.unshift(await decoded(byId("puzzle"), item.puzzle));
  typing.hidden = item.tool !== "text";
  document.body.dataset.tool = item.tool;
  byId("progress").textContent = `${item.done + 1} of ${item.total}`;
  byId("rules").textContent = reviewing ? `The task was: ${item.prompt}` : item.instructions;
  byId("work").hidden = false;
  begin(item);
}

// It goes on with any earlier work on this item, and with its clock.
function begin(item) {
  const spent = (work) => work.think_seconds + work.draw_seconds;
  const fresh = { points: [], text: "", think_seconds: 0, draw_seconds: 0 };
  const kept = [item.work, keptHere(item), fresh].filter(Boolean);
  const work = kept.reduce((latest, other) => (spent(other) > spent(latest) ? other : latest));
  const now = performance.now();
  const started = work.points.length || work.draw_seconds ? now - 1000 * work.draw_seconds : null;
  turn = { item, points: work.points, appeared: now, shown: now - 1000 * spent(work), started, pointer: null };
  typing.elements.text.value = work.text;
  paint();
  // A stroke ends when its page does.
  if (work.points.length >= (item.tool === "pen" ? 1 : item.clicks)) finish();
}

function workSoFar() {
  const now = performance.now();
  const started = turn.started ?? now;
  const times = { think_seconds: Math.max(0, started - turn.shown) / 1000, draw_seconds: (now - started) / 1000 };
  return { item: turn.item.item, points: turn.points, text: typing.elements.text.value, ...times };
}

// The tab has a copy too, for a reload while the server is away. A browser may forbid that.
const storageKey = ({ item }) => JSON.stringify([session, person.participant.trim().toLowerCase(), item]);

function keptHere(item) {
  try {
    return JSON.parse(sessionStorage.getItem(storageKey(item)));
  } catch {}
}

function keepHere(item, work) {
  try {
    if (work) sessionStorage.setItem(storageKey(item), JSON.stringify(work));
    else sessionStorage.removeItem(storageKey(item));
  } catch {}
}

function keep() {
  if (!turn) return;
  keepHere(turn.item, workSoFar());
  send("/work", workSoFar(), { keepalive: true }).catch(() => {});
}

async function finish(more = {}) {
  if (!turn) return;
  const [{ item }, answer] = [turn, { ...workSoFar(), ...more }];
  turn = null;
  if (!reviewing) keepHere(item, answer);
  const { saved, message, refusal } = await post("/answer", answer);
  keepHere(item, null);
  byId("work").hidden = true;
  const trouble = refusal ? `That answer was not saved. ${refusal}` : message;
  if (reviewing || (saved && item.done + 1 === item.total)) return showNext(trouble);
  say(trouble);
  byId("saved").textContent = saved ? "Saved." : "";
  byId("pause").hidden = false;
}

function placeOf(event) {
  const box = sheet.getBoundingClientRect();
  const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  return shares.map((share) => Number(Math.min(1, Math.max(0, share)).toFixed(4)));
}

function extendStroke(event) {
  if (turn.points.length < MOST_POINTS) ink(turn.points.push(placeOf(event)) - 1);
}

function cellSide(axis) {
  const { columns, rows, board } = turn.item;
  return (board[axis + 2] - board[axis]) / [columns, rows][axis];
}

function placeMark(event) {
  const { clicks, columns, rows, board } = turn.item;
  const cell = placeOf(event).map((share, axis) => Math.floor((share - board[axis]) / cellSide(axis)));
  const [x, y] = cell.map((index, axis) => board[axis] + (index + 0.5) * cellSide(axis));
  const isTaken = turn.points.some((point) => point[0] === x && point[1] === y);
  if (isTaken || cell.some((index, axis) => index < 0 || index >= [columns, rows][axis])) return;
  turn.started ??= performance.now();
  ink(turn.points.push([x, y]) - 1);
  if (turn.points.length === clicks) finish();
  else keep();
}

function listenToPlayer() {
  const isOurs = (event) => turn?.pointer === event.pointerId;
  sheet.onpointerdown = (event) => {
    // The second half of a double click on a button can land on the puzzle that the first brought.
    if (!turn || event.button !== 0 || turn.pointer !== null || press.repeats < turn.appeared) return;
    if (turn.item.tool === "click") return placeMark(event);
    if (turn.item.tool !== "pen") return;
    Object.assign(turn, { pointer: event.pointerId, started: performance.now() });
    sheet.setPointerCapture(event.pointerId);
    extendStroke(event);
  };
  sheet.onpointermove = (event) => {
    // A quick hand moves many times in one frame, and a straight line would cut its corners.
    const moves = event.getCoalescedEvents?.() ?? [];
    if (isOurs(event)) (moves.length ? moves : [event]).forEach(extendStroke);
  };
  sheet.onpointerup = sheet.onpointercancel = (event) => isOurs(event) && finish();
  typing.oninput = () => turn && (turn.started ??= performance.now());
  typing.onsubmit = (event) => {
    event.preventDefault();
    finish();
  };
  byId("give-up").onclick = () => finish({ text: "" });
  byId("next").onclick = () => showNext();
  addEventListener("pagehide", keep);
  // A phone may end a page in the background without telling it.
  document.onvisibilitychange = () => document.hidden && keep();
}

// A double click, a double tap or a held key is one action, whatever has appeared meanwhile.
function ignoreRepeats() {
  const early = (name, listener) => addEventListener(name, listener, { capture: true });
  early("pointerdown", ({ clientX: x, clientY: y, pointerType }) => {
    const time = performance.now();
    const isNear = Math.hypot(x - press.x, y - press.y) < DOUBLE_CLICK.pixels;
    const isSoon = time - press.time < DOUBLE_CLICK.milliseconds;
    // `repeats` is the time of the first press in the series.
    press = { x, y, time, pointerType, repeats: isNear && isSoon ? (press.repeats ?? press.time) : undefined };
  });
  early("click", (event) => {
    const isSecondTap = event.detail > 0 && press.pointerType !== "mouse" && press.repeats !== undefined;
    if (event.target.matches("button") && (event.detail > 1 || isSecondTap)) {
      event.preventDefault();
      event.stopPropagation();
    }
  });
  early("keydown", (event) => event.repeat && event.target.matches("button") && event.preventDefault());
}

byId("welcome").onsubmit = (event) => {
  event.preventDefault();
  if (event.target.hidden) return;
  person = Object.fromEntries(new FormData(event.target));
  event.target.hidden = true;
  showNext();
};
ignoreRepeats();
new ResizeObserver(paint).observe(byId("pictures"));
if (reviewing) {
  byId("right").onclick = () => finish({ right: true });
  byId("wrong").onclick = () => finish({ right: false });
} else {
  listenToPlayer();
}
