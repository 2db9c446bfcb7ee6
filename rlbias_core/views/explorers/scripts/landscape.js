// The loss beside the effective landscape. A click, or Enter, starts both updates.
/* global COLOURS, bilinear, clamp, format, isPlain, pair, percent, whole */
/* global framePlane, isInside, labelSolutions, loss, markSolutions, planeKeys, saddleIn, trajectory */
/* exported build */

// What has become of a run when its steps are used up, judged from the last two tenths of its path.
function outcome({ path, diverged }, bounds) {
  if (diverged) return "diverges";
  const [earlier, recent, end] = [0.8, 0.9, 1].map((share) => path[Math.round(share * (path.length - 1))]);
  const distance = (from, to) => Math.hypot(to[0] - from[0], to[1] - from[1]);
  const width = bounds[0][1] - bounds[0][0];
  const slowing = distance(recent, end) < distance(earlier, recent);
  const outside = !isInside(end, bounds);
  const where = outside ? `${pair(end)}, outside the picture` : pair(end);
  if (distance(recent, end) < 1e-4 * width) return `converges to ${where}`;
  if (outside && !slowing) return "diverges: it has left the picture, and is still gathering speed";
  return `is ${slowing ? "slowing down" : "still moving"}, at ${where}`;
}

function build(ui, { batches, sigmas, names }) {
  const batch = ui.select("Batch", batches);
  const power = (s) => (Number.isInteger(Math.log2(s)) && s < 1 ? `1/${1 / s}` : format(s));
  const sigma = ui.slider("Noise σ", sigmas, 2 ** -8, power);
  const arrows = ["force", "gradient", "flux"].map((name) => ({ name, ...ui.toggle(name, false) }));
  const plots = [ui.plot(), ui.plot()];
  const methods = ["residual", "semi"];
  const { notes } = ui;
  Object.assign(notes, { cursor: [0.2, 0.7], released: [[0.2, 0.7]], aiming: false });
  ui.button("Clear paths", () => (notes.released = []));

  const computed = new WeakMap(); // from a place of release to its latest runs, and the batch they were made on
  const runsFrom = (place, start) => {
    const { rows, run } = batch.get();
    if (computed.get(place)?.rows !== rows) {
      computed.set(place, { rows, runs: methods.map((method) => trajectory(rows, start, method, run)) });
    }
    return computed.get(place).runs;
  };
  const release = (place) => {
    notes.cursor = place;
    notes.released = [...notes.released.slice(-7), place];
    ui.draw();
  };
  for (const plot of plots) {
    plot.help = "Arrow keys move the starting point, and Enter starts both updates.";
    plot.root.setAttribute("tabindex", 0);
    plot.onClick(release);
    plot.root.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
      if (!isPlain(event) || (!move && event.key !== "Enter")) return;
      event.preventDefault();
      event.stopPropagation();
      if (!move) return release(notes.cursor);
      notes.cursor = notes.cursor.map((t, i) => clamp(t + 0.04 * move[i], 0, 1));
      notes.aiming = true;
      ui.draw();
    });
  }

  return () => {
    const { rows, bounds, points, lands, probes, run } = batch.get();
    const land = lands[sigma.index()];
    const [left, right] = plots;
    const shown = arrows.filter((each) => each.get());
    framePlane(left, "Bellman loss L", bounds).field(batch.index(), (u, v) => loss(rows, left.point([u, v])));
    framePlane(right, "Effective landscape U", bounds);
    const saddle = saddleIn(bounds, points);
    right.field(`${batch.index()} ${sigma.index()}`, (u, v) => bilinear(land.potential, u, v), saddle);
    const longest = Math.max(...arrows.flatMap(({ name }) => land[name].map((vector) => Math.hypot(...vector))));
    for (const { name } of shown) right.arrows(probes, land[name], 42 / (longest || 1), COLOURS[name]);
    const releases = notes.released.map((place) => runsFrom(place, left.point(place)));
    const last = releases.at(-1);
    for (const runs of releases) {
      for (const plot of plots) {
        runs.forEach(({ path }, i) => {
          const name = runs === last && plot === left && `the ${names[methods[i]]}'s path`; // one note is enough
          plot.line(path, { name, colour: COLOURS[methods[i]], width: 2.4 });
        });
        plot.mark(runs[0].path[0], { shape: "dot", size: 3.5 });
      }
    }
    for (const plot of plots) {
      markSolutions(plot, points);
      if (notes.aiming) plot.mark(plot.point(notes.cursor), { shape: "square", colour: "white" });
    }
    labelSolutions(right, points);
    const lines = ["Click either picture to start both updates there, or use the arrow keys and Enter."];
    if (last) {
      lines.push(
        `From ${pair(last[0].path[0])}, in ${whole(run.steps)} steps:`,
        ...last.map((each, i) => `The ${names[methods[i]]} ${outcome(each, bounds)}.`),
      );
    }
    if (land.heldByAWall) {
      lines.push(
        `The force presses ${percent(land.held)} of the probability mass against a wall, so the box shapes this landscape.`,
      );
    }
    const keys = [
      ...methods.map((m) => [names[m], { colour: COLOURS[m] }]),
      ...shown.map(({ name }) => [name, { colour: COLOURS[name] }]),
    ];
    ui.explain([...keys, ...planeKeys(points)], lines);
  };
}
