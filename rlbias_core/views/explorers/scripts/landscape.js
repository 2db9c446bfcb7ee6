// The loss beside the effective landscape. A click, or Enter, releases both updates.
/* global COLOURS, bilinear, clamp, format, pair, percent */
/* global framePlane, loss, markSolutions, planeKeys, trajectory */
/* exported build */

function build(ui, { batches, sigmas, names }) {
  const batch = ui.select("Batch", batches);
  const power = (s) => (Number.isInteger(Math.log2(s)) && s < 1 ? `1/${1 / s}` : format(s));
  const sigma = ui.slider("Noise σ", sigmas, 2 ** -8, power);
  const arrows = ["force", "gradient", "flux"].map((name) => ({ name, ...ui.toggle(name, false) }));
  const plots = [ui.plot(), ui.plot()];
  const methods = ["residual", "semi"];
  let cursor = [0.2, 0.7];
  let released = [{ place: cursor }];
  let aiming = false;
  ui.button("Clear paths", () => (released = []));

  const release = (place) => {
    cursor = place;
    released = [...released.slice(-7), { place }];
    ui.draw();
  };
  for (const plot of plots) {
    plot.help = "Arrow keys move the start, and Enter releases both updates.";
    plot.root.setAttribute("tabindex", 0);
    plot.onClick(release);
    plot.root.addEventListener("keydown", (event) => {
      const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
      if (!move && event.key !== "Enter") return;
      event.preventDefault();
      event.stopPropagation();
      if (!move) return release(cursor);
      cursor = cursor.map((t, i) => clamp(t + 0.04 * move[i], 0, 1));
      aiming = true;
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
    right.field(`${batch.index()} ${sigma.index()}`, (u, v) => bilinear(land.potential, u, v));
    const longest = Math.max(...arrows.flatMap(({ name }) => land[name].map((vector) => Math.hypot(...vector))));
    for (const { name } of shown) right.arrows(probes, land[name], 42 / (longest || 1), COLOURS[name]);
    for (const each of released) {
      const start = left.point(each.place);
      if (each.rows !== rows) Object.assign(each, { rows, runs: methods.map((m) => trajectory(rows, start, m, run)) });
      for (const plot of plots) {
        each.runs.forEach(({ path }, i) => plot.line(path, { colour: COLOURS[methods[i]], width: 2.4 }));
        plot.mark(start, { shape: "dot", size: 3.5 });
      }
    }
    for (const plot of plots) {
      markSolutions(plot, points);
      if (aiming) plot.mark(plot.point(cursor), { shape: "square", colour: "white" });
    }
    const last = released.at(-1);
    const lines = ["Click either picture to release both updates, or use the arrow keys and Enter."];
    if (last) {
      const fate = ({ path, diverged }, i) =>
        `the ${names[methods[i]]} ${diverged ? "diverges" : `reaches ${pair(path.at(-1))}`}`;
      lines.push(
        `From ${pair(last.runs[0].path[0])}, in ${run.steps.toLocaleString("en")} steps, ${last.runs.map(fate).join(" and ")}.`,
      );
    }
    if (land.heldByAWall) {
      lines.push(`A wall holds ${percent(land.held)} of the mass, so the box shapes this landscape.`);
    }
    const keys = [
      ...methods.map((m) => [names[m], { colour: COLOURS[m] }]),
      ...shown.map(({ name }) => [name, { colour: COLOURS[name] }]),
    ];
    ui.explain([...keys, ...planeKeys(points)], lines);
  };
}
