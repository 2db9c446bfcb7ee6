// Keeps a figure's type legible on a narrow screen. Its panels stack if it says where to cut, and otherwise it scrolls.
"use strict";

/** Return the spans, as [start, size], into which cuts divide the unit interval. */
function spans(cuts = "[]") {
  const edges = [0, ...JSON.parse(cuts), 1];
  return edges.slice(1).map((end, i) => [edges[i], end - edges[i]]);
}

/** Return a window on one panel of a picture, whose spans are shares of the picture's width and height. */
function tileOf(picture, [left, width], [top, height], widest) {
  const copy = picture.cloneNode();
  copy.removeAttribute("class");
  copy.alt = left + top === 0 ? picture.alt : "";
  copy.style.cssText = `width: ${100 / width}%; translate: ${-100 * left}% ${-100 * top}%`;
  const tile = Object.assign(document.createElement("span"), { className: "picture-tile" });
  tile.style.setProperty("--points", width * picture.dataset.points);
  tile.style.width = `${(100 * width) / widest}%`;
  tile.style.aspectRatio = (width * picture.naturalWidth) / (height * picture.naturalHeight);
  tile.append(copy);
  return tile;
}

/** Add the panels in reading order, with those of each row in one group. */
function addTiles(picture) {
  const columns = spans(picture.dataset.cuts);
  if (columns.length === 1) return;
  const widest = Math.max(...columns.map(([, width]) => width));
  for (const row of spans(picture.dataset.rowCuts)) {
    const group = Object.assign(document.createElement("span"), { className: "picture-row" });
    group.append(...columns.map((column) => tileOf(picture, column, row, widest)));
    picture.parentElement.append(group);
  }
  picture.parentElement.classList.add("stacks");
}

for (const picture of document.querySelectorAll("article img")) {
  const frame = document.createElement("span");
  frame.className = "picture-frame";
  picture.replaceWith(frame);
  frame.append(picture);
}

window.addEventListener("load", () => {
  for (const picture of document.querySelectorAll("article .rlbias-picture")) {
    picture.style.setProperty("--points", picture.dataset.points);
    addTiles(picture);
  }
});
