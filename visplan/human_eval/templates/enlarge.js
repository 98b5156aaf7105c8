// Shows one picture over the whole page. The other can take its place at the same spot, for comparing.
const NAMES = ["puzzle", "answer"]; // in the order of `pictures`
const LARGEST_ZOOM = 16;
const view = byId("view");
const enlargedPicture = view.querySelector("img");

let enlarged = { number: 0, zoom: 1 }; // at a zoom of 1, all of the picture is in view

function fittingWidth() {
  const [, { width, height }] = pictures[enlarged.number];
  return Math.floor(width * Math.min(view.offsetWidth / width, view.offsetHeight / height)) - 2;
}

function middleOfView() {
  return [(view.scrollLeft + view.clientWidth / 2) / view.scrollWidth, (view.scrollTop + view.clientHeight / 2) / view.scrollHeight];
}

function showEnlarged(changes, [x, y] = middleOfView()) {
  enlarged = { ...enlarged, ...changes };
  const [, picture] = pictures[enlarged.number];
  const width = fittingWidth() * enlarged.zoom;
  Object.assign(enlargedPicture, { src: picture.src, alt: `The ${NAMES[enlarged.number]}` });
  Object.assign(enlargedPicture.style, { width: `${width}px`, height: `${(width * picture.height) / picture.width}px` });
  view.scrollTo(x * view.scrollWidth - view.clientWidth / 2, y * view.scrollHeight - view.clientHeight / 2);
  byId("other").textContent = `Show ${NAMES[1 - enlarged.number]}`;
  enable(["smaller"], enlarged.zoom > 1);
  enable(["larger"], enlarged.zoom < LARGEST_ZOOM);
}

function enlarge(number, click) {
  const box = pictures[number][0].getBoundingClientRect();
  const clicked = [(click.clientX - box.left) / box.width, (click.clientY - box.top) / box.height];
  byId("enlarged").showModal();
  enlarged = { number, zoom: 1 };
  // On a small screen, the whole picture would be hardly larger than before.
  const zoom = fittingWidth() < 1.5 * box.width ? 2 : 1;
  showEnlarged({ zoom }, click.detail ? clicked : [0.5, 0.5]);
}

function listenToEnlarging() {
  document.querySelectorAll("figure button").forEach((button, number) => {
    button.onclick = (click) => enlarge(number, click);
  });
  byId("smaller").onclick = () => showEnlarged({ zoom: enlarged.zoom / 2 });
  byId("larger").onclick = () => showEnlarged({ zoom: enlarged.zoom * 2 });
  byId("other").onclick = () => showEnlarged({ number: 1 - enlarged.number });
  byId("close").onclick = () => byId("enlarged").close();
  addEventListener("resize", () => byId("enlarged").open && showEnlarged({}));
}
