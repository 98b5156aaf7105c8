// One drawing after another, each of which is marked right or wrong.
const MARKS = ["right", "wrong"];

let drawing = null; // the item that is shown

async function showDrawing(item) {
  byId("enlarged").close();
  if (item.done === item.total) return showFarewell(item.farewell);
  const both = await Promise.all([decoded(byId("puzzle"), item.puzzle), decoded(sheet, item.picture)]);
  const isFirst = drawing === null;
  drawing = item;
  showWork(item, `The task was: ${item.prompt}`, both);
  enable(MARKS, true);
  // Later, the focus stays on the button that was pressed. Enter twice on Start must mark nothing.
  if (isFirst) sheet.parentElement.focus();
}

async function mark(right) {
  enable(MARKS, false);
  const { message } = await save({ item: drawing.item, right });
  let item = await askForItem();
  while (item.trouble) {
    say(message, "Waiting for the next drawing.", item.trouble);
    await sleep(RETRY_MILLISECONDS);
    item = await askForItem();
  }
  say(message, item.message);
  await showDrawing(item);
}

byId("right").onclick = () => mark(true);
byId("wrong").onclick = () => mark(false);
listenToEnlarging();
openPage(showDrawing);
