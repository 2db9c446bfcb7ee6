// A menu of families of updates, and a dial within each. Every landscape and path was computed beforehand.
/* global COLOURS, bilinear, linspace, pair, range */
/* exported build */

const RUN = { colour: COLOURS.semi, width: 2 };
const pointName = (attracts) => `${attracts ? "stable" : "unstable"} fixed point`;
const pointStyle = (attracts) => ({ shape: "star", colour: attracts ? COLOURS.ink : "white" });

function build(ui, { families, bounds, steps, labels, decades, probes }) {
  const family = ui.select(labels.menu, families);
  const dial = ui.slider(labels.dial, range(families[0].scenes.length), 0, (i) => family.get().scenes[i].setting);
  const flux = ui.toggle("flux", false);
  const [plane, curves] = [ui.plot(), ui.plot()];
  const isShown = (theta) => theta.every((x, i) => x >= bounds[i][0] && x <= bounds[i][1]);

  return () => {
    dial.set(dial.index()); // each family has its own words for a setting
    const scene = family.get().scenes[dial.index()];
    plane.frame({ title: "Effective landscape U", xlabel: labels.x, ylabel: labels.y, x: bounds[0], y: bounds[1] });
    const saddle = scene.points.find(({ theta, attracts }) => !attracts && isShown(theta))?.theta;
    plane.field(`${family.index()} ${dial.index()}`, (u, v) => bilinear(scene.potential, u, v), saddle);
    if (flux.get()) plane.arrows(probes, scene.flux, 60, COLOURS.flux);
    curves.frame({
      title: "Each run's error",
      xlabel: "step",
      ylabel: `log₁₀ ${labels.error}`,
      x: [0, steps],
      y: decades,
    });
    scene.paths.forEach((path, i) => {
      plane.line(path, RUN);
      plane.mark(path[0], { shape: "dot", size: 3.5 });
      curves.curve(linspace(0, steps, path.length), scene.errors[i], RUN);
    });
    for (const { theta, attracts } of scene.points) plane.mark(theta, pointStyle(attracts));
    const lines = scene.points.map(
      ({ theta, attracts }) =>
        `At ${pair(theta)}${isShown(theta) ? "" : ", outside the picture"}: ${pointName(attracts)}.`,
    );
    if (scene.heldByAWall) {
      lines.push("The force presses the probability mass against a wall: the update leads out of the picture.");
    }
    const keys = [["a run", RUN], ...[true, false].map((each) => [pointName(each), pointStyle(each)])];
    if (flux.get()) keys.push(["flux", { colour: COLOURS.flux }]);
    ui.explain(keys, [scene.note, ...lines].filter(Boolean));
  };
}
