// Fits the pictures into their room, and keeps them sharp when the page is zoomed.
const byId = (id) => document.getElementById(id);
const sheet = byId("sheet");
const GAP_PIXELS = 8;
const LARGEST_CANVAS_PIXELS = 3000;

let pictures = []; // pairs of a canvas and what it shows

async function decoded(canvas, source) {
  const picture = Object.assign(new Image(), { src: source });
  await picture.decode();
  return [canvas, picture];
}

// They are as large as the room allows. Two pictures stand side by side or one above the other.
function paint() {
  const room = byId("pictures");
  if (!pictures.length || !room.clientWidth) return;
  const caption = room.querySelector("figcaption")?.offsetHeight ?? 0;
  const zoomIn = (across, down, { width, height }) =>
    Math.min((room.clientWidth / across - GAP_PIXELS) / width, (room.clientHeight / down - GAP_PIXELS - caption) / height);
  const [[, first]] = pictures;
  const isStacked = zoomIn(1, pictures.length, first) > zoomIn(pictures.length, 1, first);
  room.style.flexDirection = isStacked ? "column" : "row";
  for (const [canvas, picture] of pictures) {
    const zoom = isStacked ? zoomIn(1, pictures.length, picture) : zoomIn(pictures.length, 1, picture);
    canvas.style.width = `${picture.width * zoom}px`;
    canvas.style.height = `${picture.height * zoom}px`;
    const largest = LARGEST_CANVAS_PIXELS / Math.max(picture.width, picture.height);
    const sharpness = Math.min(largest, zoom * devicePixelRatio * Math.ceil(visualViewport.scale - 0.01));
    canvas.width = picture.width * sharpness;
    canvas.height = picture.height * sharpness;
    const context = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "high" });
    context.drawImage(picture, 0, 0, canvas.width, canvas.height);
  }
  sheet.dispatchEvent(new Event("painted"));
}

// Returns where an event is on the sheet, as shares of its width and height.
function placeOf(event) {
  const box = sheet.getBoundingClientRect();
  const shares = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  return shares.map((share) => Number(Math.min(1, Math.max(0, share)).toFixed(4)));
}

// Brings the status and the buttons back into view. A phone zooms out when these settings change.
async function zoomOut() {
  if (visualViewport.scale < 1.01) return;
  const settings = document.querySelector("meta[name=viewport]");
  settings.content = "width=device-width, initial-scale=1.001, maximum-scale=1.001";
  byId("status").scrollIntoView({ block: "nearest", inline: "nearest" }); // where it does not
  await sleep(300);
  settings.content = "width=device-width, initial-scale=1";
}

function listenToSizes() {
  new ResizeObserver(paint).observe(byId("pictures"));
  let pending;
  visualViewport.onresize = () => {
    clearTimeout(pending);
    pending = setTimeout(paint, 100); // once a pinch has come to rest
  };
}
