// The drawing layer that every explorer shares: axes, fields, lines and marks, in SVG.
// A plot's ground is white in both themes; the text around it takes the page's colour.
/* global COLOURS, format, overlaps */
/* exported Plot, bilinear, linspace */

function svg(parent, tag, attributes = {}, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

const range = (n) => Array.from({ length: n }, (_, i) => i);
const linspace = (low, high, n) => range(n).map((i) => low + ((high - low) * i) / (n - 1));
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

function extent(values, margin = 0.05) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return [0, 1];
  const low = finite.reduce((a, b) => Math.min(a, b));
  const high = finite.reduce((a, b) => Math.max(a, b));
  const size = low === 0 ? 1 : Math.abs(low);
  const pad = low === high ? 0.5 * size : margin * (high - low);
  return [low - pad, high + pad];
}

function ticks([low, high]) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((m) => m * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  return range(Math.floor(high / step + 1e-9) - first + 1).map((i) => (first + i) * step);
}

function stroke({ colour = COLOURS.ink, width = 2, dashed = false, dashes = dashed ? "5 4" : "none", opacity = 1 }) {
  return { fill: "none", stroke: colour, "stroke-width": width, opacity, "stroke-dasharray": dashes };
}

function symbol(parent, x, y, { shape, colour = COLOURS.ink, size = shape === "star" ? 9 : 5 }) {
  const corners = { star: 10, square: 4, dot: 16 }[shape];
  const points = range(corners).map((i) => {
    const radius = shape === "star" && i % 2 ? 0.42 * size : size;
    const angle = (2 * Math.PI * (i + (shape === "square" ? 0.5 : 0))) / corners;
    return [x + radius * Math.sin(angle), y - radius * Math.cos(angle)];
  });
  svg(parent, "polygon", { points: points.join(" "), fill: colour, stroke: COLOURS.ink, "stroke-width": 0.7 });
}

// Round levels between two values, spaced ever more widely.
function crowded(start, end, count) {
  return range(count).map((i) => Number((start + (end - start) * ((i + 1) / (count + 1)) ** 2.5).toPrecision(2)));
}

// Contours of value(u, v) on the unit square: a picture, and where to label it.
// Levels crowd near the minimum, or else near the height of a saddle, whose own contour is dark.
function contours(value, saddle, pixels = 320) {
  const values = range(pixels * pixels).map((k) =>
    value((k % pixels) / (pixels - 1), 1 - Math.floor(k / pixels) / (pixels - 1)),
  );
  const [low, high] = extent(values, 0);
  const towards = (end) => crowded(saddle, end, 7).slice(1); // the nearest would blur the saddle's own
  const wanted = saddle ? [...towards(low), saddle, ...towards(high)] : crowded(low, high, 13);
  const levels = [...new Set(wanted)].sort((a, b) => a - b);
  const bands = values.map((x) => levels.reduce((below, level) => below + (x > level), 0));
  const canvas = Object.assign(document.createElement("canvas"), { width: pixels, height: pixels });
  const image = new ImageData(pixels, pixels);
  const edges = levels.map(() => []);
  const labels = [];
  bands.forEach((band, k) => {
    const [u, v] = [k % pixels, Math.floor(k / pixels)];
    const shade = band / levels.length;
    const other = [u ? bands[k - 1] : band, v ? bands[k - pixels] : band].find((each) => each !== band);
    if (other !== undefined) edges[Math.min(band, other)].push([u / pixels, 1 - v / pixels]);
    const line = levels[Math.min(band, other)] === saddle ? [0, 0, 0] : [120, 125, 130];
    const rgb = other === undefined ? [125 + 130 * shade, 150 + 105 * shade, 165 + 90 * shade] : line;
    image.data.set([...rgb, 255], 4 * k);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  edges.forEach((points, i) => {
    const room = ([u, v]) =>
      Math.min(u, v, 1 - u, 1 - v, ...labels.map(({ at }) => Math.hypot(at[0] - u, at[1] - v) / 2));
    const at = i % 2 ? points.reduce((best, p) => (room(p) > room(best) ? p : best), [0, 0]) : [0, 0];
    if (room(at) > 0.05) labels.push({ at, text: format(levels[i]) });
  });
  return { url: canvas.toDataURL(), labels };
}

// Interpolate a table of cell centres, at (u, v) in the unit square.
function bilinear(table, u, v) {
  const split = (t, n) => {
    const cell = clamp(Math.floor(t * n - 0.5), 0, n - 2);
    return [cell, clamp(t * n - 0.5 - cell, 0, 1)];
  };
  const [i, a] = split(u, table.length);
  const [j, b] = split(v, table[0].length);
  const along = (row) => (1 - b) * row[j] + b * row[j + 1];
  return (1 - a) * along(table[i]) + a * along(table[i + 1]);
}

class Plot {
  constructor(parent, height = 276) {
    Object.assign(this, { left: 58, top: 24, width: 276, height, fields: new Map() });
    this.root = svg(parent, "svg", { viewBox: `0 0 352 ${height + 64}`, role: "img" });
  }

  // Clear the plot, and draw its axes. `rows` names the whole numbers of the y axis; `integers` keeps only those of x.
  frame({ title, xlabel, ylabel, x, y, rows, integers }) {
    const { root, left, top, width, height } = Object.assign(this, { title, x, y, named: [] });
    root.replaceChildren();
    root.setAttribute("aria-label", `${title}: ${ylabel} against ${xlabel}. ${this.help ?? ""}`);
    const text = (at, words, anchor = "middle", more = {}) =>
      svg(root, "text", { x: at[0], y: at[1], "text-anchor": anchor, ...more }, words);
    svg(root, "rect", { x: left, y: top, width, height, fill: "white", stroke: COLOURS.grey });
    text([left + width / 2, 16], title, "middle", { "font-weight": 600 });
    text([left + width / 2, top + height + 34], xlabel);
    text([-top - height / 2, 12], ylabel, "middle", { transform: "rotate(-90)" });
    for (const tick of ticks(x).filter((each) => !integers || Number.isInteger(each))) {
      text([left + this.pixel([tick, 0])[0], top + height + 16], format(tick, 6));
    }
    const labelled = rows
      ?.map((name, i) => [i, name])
      .filter(([i]) => i % Math.ceil((13 * rows.length) / height) === 0);
    for (const [tick, name] of labelled ?? ticks(y).map((each) => [each, format(each, 6)])) {
      text([left - 4, top + this.pixel([0, tick])[1] + 4], name, "end");
    }
    this.area = svg(root, "svg", { x: left, y: top, width, height, overflow: "hidden" });
    return this;
  }

  pixel([x, y]) {
    const share = (value, [low, high]) => clamp((value - low) / (high - low), -100, 100);
    return [share(x, this.x) * this.width, (1 - share(y, this.y)) * this.height];
  }

  point([u, v]) {
    return [this.x[0] + u * (this.x[1] - this.x[0]), this.y[0] + v * (this.y[1] - this.y[0])];
  }

  // Join points. One that is not finite leaves a gap.
  path(points) {
    const good = (p) => p?.every(Number.isFinite);
    const step = (p, i) => (good(points[i - 1]) ? "L" : "M") + this.pixel(p).map((c) => c.toFixed(2));
    return points.map((p, i) => (good(p) ? step(p, i) : "")).join("");
  }

  // Remember a line or mark whose style has a name, so that `hidden` can speak of it.
  record(kind, points, { name }) {
    if (name) this.named.push({ name, kind, points: points.map((point) => this.pixel(point)) });
  }

  // A sentence on the named lines and marks that lie under others, if any do.
  hidden() {
    const covers = [...overlaps(this.named, this.width, this.height)];
    const clauses = covers.map(
      ([upper, lower]) => `${upper} is drawn over ${new Intl.ListFormat("en-GB").format(lower)}`,
    );
    return clauses.length ? [`In “${this.title}”, ${clauses.join("; ")}.`] : [];
  }

  line(points, style = {}) {
    this.record("line", points, style);
    return svg(this.area, "path", { d: this.path(points), ...stroke(style) });
  }

  curve(xs, ys, style) {
    this.line(
      xs.map((x, i) => [x, ys[i]]),
      style,
    );
  }

  fill(points, colour, opacity = 1) {
    svg(this.area, "path", { d: this.path(points), fill: colour, opacity });
  }

  vertical(x, style = { width: 1 }) {
    this.line(
      this.y.map((y) => [x, y]),
      style,
    );
  }

  horizontal(y, style = { colour: COLOURS.grey, width: 1 }) {
    this.line(
      this.x.map((x) => [x, y]),
      style,
    );
  }

  mark(point, style) {
    this.record("mark", [point], style);
    symbol(this.area, ...this.pixel(point), style);
  }

  // Write beside a point, on the side that has more room.
  label(point, text) {
    const [x, y] = this.pixel(point);
    const [shift, anchor] = x < this.width / 2 ? [12, "start"] : [-12, "end"];
    svg(this.area, "text", { x: x + shift, y: y + 4, "text-anchor": anchor, "font-weight": 600 }, text);
  }

  // Draw contours of value(u, v), computed once for each key. `saddle` is a point whose contour should stand out.
  field(key, value, saddle) {
    if (!this.fields.has(key)) {
      const [x, y] = saddle ? this.pixel(saddle) : [];
      this.fields.set(key, contours(value, saddle && value(x / this.width, 1 - y / this.height)));
    }
    const { url, labels } = this.fields.get(key);
    svg(this.area, "image", { href: url, width: this.width, height: this.height, preserveAspectRatio: "none" });
    for (const { at, text } of labels) {
      const [x, y] = this.pixel(this.point(at));
      svg(this.area, "text", { x, y: y + 4, "text-anchor": "middle" }, text);
    }
  }

  arrows(points, vectors, scale, colour) {
    const d = points.map((p, i) => {
      const [x, y] = this.pixel(p);
      const [dx, dy] = [vectors[i][0] * scale, -vectors[i][1] * scale];
      const head = Math.min(0.4, 5 / Math.hypot(dx, dy));
      const barb = (side) => `M${x + dx},${y + dy}l${-head * (dx + 0.5 * side * dy)},${-head * (dy - 0.5 * side * dx)}`;
      return `M${x},${y}l${dx},${dy}${barb(1)}${barb(-1)}`;
    });
    svg(this.area, "path", { d: d.join(""), ...stroke({ colour, width: 1.3 }) });
  }

  // Call back with the place, in the unit square, of each click.
  onClick(callback) {
    this.root.addEventListener("click", (event) => {
      const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.root.getScreenCTM().inverse());
      const place = [(at.x - this.left) / this.width, 1 - (at.y - this.top) / this.height];
      if (place.every((t) => t >= 0 && t <= 1)) callback(place);
    });
  }
}
