// The pen. A line is one stroke, which lifting ends. If a pinch, the system or a reload interrupts
// it, the line stays, and the pen draws again once it touches that line.
const MAX_POINTS = Number(document.body.dataset.maxPoints);
// The fingers of a pinch never land together. Until a finger has drawn this far and this long, it may be the first.
const PINCH_HEAD_START = { milliseconds: 300, pixels: 48 };
const PICK_UP_PIXELS = 6;

let stroke = null; // the press that is drawing, and how many of the points were there before it

function inkSegment(number) {
  const { item, points } = turn;
  const inPixels = ([x, y]) => [x * sheet.width, y * sheet.height];
  const context = sheet.getContext("2d");
  Object.assign(context, { strokeStyle: "#006bb7", lineCap: "round", lineWidth: item.pen * sheet.width });
  context.beginPath();
  context.moveTo(...inPixels(points[Math.max(0, number - 1)]));
  context.lineTo(...inPixels(points[number]));
  context.stroke();
}

function addPoint(point) {
  if (turn.points.length < MAX_POINTS) inkSegment(turn.points.push(point) - 1);
}

function nearestOnSegment([x, y], [x1, y1], [x2, y2]) {
  const [dx, dy] = [x2 - x1, y2 - y1];
  const along = Math.min(1, Math.max(0, ((x - x1) * dx + (y - y1) * dy) / (dx * dx + dy * dy || 1)));
  return [x1 + along * dx, y1 + along * dy];
}

// If the place is on the line, the pen goes back along the line to it, which adds no ink.
function pickUpLine(place) {
  const { points, item } = turn;
  const [width, height] = [sheet.clientWidth, sheet.clientHeight].map((side) => side * visualViewport.scale);
  let nearest = { gap: Math.max(PICK_UP_PIXELS, item.pen * width) };
  for (let number = 0; number < points.length; number++) {
    const point = nearestOnSegment(place, points[Math.max(0, number - 1)], points[number]);
    const gap = Math.hypot((point[0] - place[0]) * width, (point[1] - place[1]) * height);
    if (gap <= nearest.gap) nearest = { gap, number, point };
  }
  if (!nearest.point) return false;
  [...points.slice(nearest.number, -1).reverse(), nearest.point].forEach(addPoint);
  return true;
}

function follow(event) {
  const place = placeOf(event);
  if (stroke.isDrawing) addPoint(place);
  else stroke.isDrawing = pickUpLine(place);
  if (!stroke.isDrawing) return;
  stroke.origin ??= onScreen(event);
  stroke.reach = Math.max(stroke.reach, distance(stroke.origin, onScreen(event)));
}

// Returns the points, and when drawing began, without a stroke that may yet be a tap or a pinch.
function drawnSoFar() {
  const { points, started } = turn;
  if (!stroke) return { points, started };
  const least = stroke.pointerType === "touch" ? PINCH_HEAD_START.pixels : TAP_PIXELS.mouse;
  if (stroke.reach > least) return { points, started: started ?? stroke.time };
  return { points: points.slice(0, stroke.pointsBefore), started };
}

function interruptStroke() {
  if (!stroke) return;
  Object.assign(turn, drawnSoFar());
  stroke = null;
  paint();
  offerToGoOn();
  keepWork();
}

function beginPinch(event) {
  if (stroke && event.timeStamp - stroke.time < PINCH_HEAD_START.milliseconds) stroke.reach = 0;
  interruptStroke();
}

function offerToGoOn() {
  if (!turn.points.length) return;
  say("Your line was interrupted. Go on from its end, or press Submit if it is complete.");
  byId("submit").classList.remove("unseen");
}

function beginStroke(event) {
  if (stroke) return;
  const pointsBefore = turn.points.length;
  const { pointerId, pointerType, timeStamp: time } = event;
  stroke = { pointerId, pointerType, time, pointsBefore, isDrawing: pointsBefore === 0, reach: 0, width: sheet.clientWidth };
  sheet.setPointerCapture(pointerId);
  follow(event);
}

function moveStroke(event) {
  if (stroke?.pointerId !== event.pointerId) return;
  // Turning a phone puts another part of the picture under the finger.
  if (stroke.width !== sheet.clientWidth) return interruptStroke();
  // A quick hand moves many times in one frame, and a straight line would cut its corners.
  const moves = event.getCoalescedEvents?.() ?? [];
  (moves.length ? moves : [event]).forEach(follow);
}

function endStroke(event) {
  if (stroke?.pointerId !== event.pointerId) return;
  const isTap = stroke.reach < limitFor(event, TAP_PIXELS);
  if (isTap) {
    stroke.reach = 0;
    return interruptStroke();
  }
  turn.started ??= stroke.time;
  stroke = null;
  finish();
}

const pen = {
  ink: inkSegment,
  resume: offerToGoOn,
  drawnSoFar,
  pointerdown: beginStroke,
  pointermove: moveStroke,
  pointerup: endStroke,
  pointercancel: interruptStroke,
  secondFinger: beginPinch,
};
