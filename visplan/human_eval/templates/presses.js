// Tells a deliberate press from part of a pinch, the second half of a double tap, or a held key.
// Distances are in pixels of the screen, however far the page is zoomed.
const DOUBLE_MILLISECONDS = 500;
const DOUBLE_PIXELS = { mouse: 16, touch: 32 };
const TAP_PIXELS = { mouse: 4, touch: 12 }; // how far a press may slip and still be no line

let press = {}; // the latest one, of a mouse button or of a first finger
let release = null; // the latest one that was not part of a pinch

const limitFor = (event, limits) => limits[event.pointerType] ?? limits.touch;
const distance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);
const isSecondFinger = (event) => event.pointerType === "touch" && !event.isPrimary;
const isDisabled = (button) => button?.getAttribute("aria-disabled") === "true";

function onScreen({ clientX, clientY }) {
  const { offsetLeft, offsetTop, scale } = visualViewport;
  return [(clientX - offsetLeft) * scale, (clientY - offsetTop) * scale];
}

function notePress(event) {
  if (isSecondFinger(event)) {
    press.hadSecondFinger = true;
    return;
  }
  const place = onScreen(event);
  const isSoon = release !== null && event.timeStamp - release.time < DOUBLE_MILLISECONDS;
  const button = event.target.closest("button");
  press = {
    pointerType: event.pointerType,
    place,
    time: event.timeStamp,
    button: isDisabled(button) ? null : button,
    isRepeat: isSoon && distance(place, release.place) < limitFor(event, DOUBLE_PIXELS),
  };
}

function noteRelease(event) {
  const isPlain = event.type === "pointerup" && !press.hadSecondFinger;
  release = isPlain ? { place: onScreen(event), time: event.timeStamp } : null;
}

// A browser also clicks a button that is merely near a finger, or that came under it as it lay there.
function isDeliberate(click, button) {
  if (isDisabled(button)) return false;
  if (click.detail === 0) return true; // the keyboard, or a screen reader
  if (press.button !== button) return false;
  if ("repeats" in button.dataset) return true;
  return press.pointerType === "mouse" ? click.detail === 1 : !press.isRepeat;
}

function listenToPresses() {
  const early = (name, listener) => addEventListener(name, listener, { capture: true });
  early("pointerdown", notePress);
  early("pointerup", noteRelease);
  early("pointercancel", noteRelease);
  early("click", (event) => {
    const button = event.target.closest("button");
    if (!button || isDeliberate(event, button)) return;
    event.preventDefault();
    event.stopPropagation();
  });
  let keyTarget = null;
  early("keydown", (event) => {
    if (!event.repeat) keyTarget = event.target;
    const isHeld = event.repeat && ["Enter", " "].includes(event.key);
    if (isHeld && (event.target !== keyTarget || event.target.matches("button"))) event.preventDefault();
  });
}
