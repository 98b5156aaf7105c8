// Marks on the cells of a grid, such as queens. A mark is placed on lifting, when it is clear that
// the press was no pinch and no swipe.
const SWIPE_PIXELS = 24;

let tap = null; // the press that may become a mark

function cellSide(axis) {
  const { columns, rows, board } = turn.item;
  return (board[axis + 2] - board[axis]) / [columns, rows][axis];
}

function inkMark(number) {
  const [x, y] = turn.points[number];
  const context = sheet.getContext("2d");
  context.beginPath();
  context.arc(x * sheet.width, y * sheet.height, 0.28 * cellSide(0) * sheet.width, 0, 2 * Math.PI);
  context.fill();
}

// Returns the middle of the cell under an event, or null outside the board.
function cellAt(event) {
  const { columns, rows, board } = turn.item;
  const cell = placeOf(event).map((share, axis) => Math.floor((share - board[axis]) / cellSide(axis)));
  if (cell.some((index, axis) => index < 0 || index >= [columns, rows][axis])) return null;
  return cell.map((index, axis) => board[axis] + (index + 0.5) * cellSide(axis));
}

function beginTap(event) {
  tap = press.isRepeat ? null : { pointerId: event.pointerId, cell: cellAt(event) };
}

function endTap(event) {
  if (tap?.pointerId !== event.pointerId) return;
  const { cell } = tap;
  tap = null;
  if (!cell || distance(press.place, onScreen(event)) > SWIPE_PIXELS) return;
  if (turn.points.some((point) => distance(point, cell) === 0)) return;
  turn.started ??= press.time;
  inkMark(turn.points.push(cell) - 1);
  finishIfComplete();
  keepWork();
}

function finishIfComplete() {
  if (turn.points.length >= turn.item.clicks) finish();
}

const clicks = {
  ink: inkMark,
  resume: finishIfComplete,
  pointerdown: beginTap,
  pointerup: endTap,
  pointercancel: () => (tap = null),
  secondFinger: () => (tap = null),
};
