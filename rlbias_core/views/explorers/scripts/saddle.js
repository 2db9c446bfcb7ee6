// The four-state example's solutions, as γ and the features move.
/* global COLOURS, denoised, format, linspace, pair, range */
/* global BOUNDARY, SEPARATRIX, drawSeparatrix, force, framePlane, labelSolutions, markSolutions, planeKeys */
/* global solutionName, solutions, star */
/* exported build */

function build(ui, { batches, features, reward, gamma: startGamma }) {
  const batch = ui.select("Batch", batches);
  const gammas = linspace(0, 1, 201);
  const reach = 10;
  const gamma = ui.slider("γ", linspace(0, 1, 101), startGamma);
  const levels = [...new Set([...range(61).map((k) => k / 200), ...features])].sort((a, b) => a - b);
  const phis = features.map((phi, i) => ui.slider(`φ(s${"₁₂₃"[i]})`, levels, phi));
  const segment = { colour: COLOURS.purple, width: 3 };
  const [plane, branches] = [ui.plot(), ui.plot()];
  const phi = (state) => phis[state]?.get() ?? 0; // the fourth state is terminal
  const rowsAt = (g) =>
    batch
      .get()
      .moves.map(([from, to], action) => ({ action, feature: phi(from), successor: g * phi(to), reward, weight: 0.5 }));
  const probes = range(121).map((k) => [k % 11, Math.floor(k / 11)].map((i) => (reach * (2 * i - 10.3)) / 11));

  return () => {
    const rows = rowsAt(gamma.get());
    const points = solutions(rows);
    const lines = [];
    framePlane(plane, "Phase portrait", [
      [-reach, reach],
      [-reach, reach],
    ]);
    const unit = (vector) => vector.map((x) => x / (Math.hypot(...vector) || 1));
    plane.arrows(
      probes,
      probes.map((p) => unit(force(rows, p, "semi"))),
      13,
      COLOURS.semi,
    );
    if (points.length === 2) {
      plane.line(
        points.map((p) => p.theta),
        segment,
      );
    }
    drawSeparatrix(plane, rows, points);
    markSolutions(plane, points);
    labelSolutions(plane, points);

    branches.frame({
      title: "The solutions at every γ",
      xlabel: "γ",
      ylabel: "θ(a₂) − θ(a₁)",
      x: [0, 1],
      y: [-reach, reach],
    });
    branches.horizontal(0, BOUNDARY);
    const lead = (p) => p && p.theta[1] - p.theta[0];
    const every = gammas.map((g) => solutions(rowsAt(g)));
    for (const side of [0, 1]) {
      for (const dashed of [false, true]) {
        const leads = every.map((atGamma) =>
          lead(atGamma.find((p) => p.side === side && (p.kind !== "stable") === dashed)),
        );
        branches.curve(gammas, leads, { dashed, width: 4 }); // a dark edge, without which yellow is lost on white
        branches.curve(gammas, leads, {
          name: solutionName(side),
          colour: COLOURS.solutions[side],
          dashed,
          width: 2.5,
        });
      }
    }
    branches.vertical(gamma.get());
    for (const p of points) branches.mark([gamma.get(), lead(p)], star(p.side));

    const beyond = (p) => (p.theta.some((x) => Math.abs(x) > reach) ? ", outside the picture" : "");
    const describe = (p) => `${solutionName(p.side)} at ${pair(p.theta)}, ${p.kind}${beyond(p)}`;
    lines.push(points.length ? `Here: ${points.map(describe).join("; ")}.` : "No isolated solution exists here.");
    if (points.length === 2) {
      const [one, two] = points.map((p) => p.theta);
      const chord = unit([one[0] - two[0], one[1] - two[1]]);
      const direction = unit(force(rows, [(one[0] + two[0]) / 2, (one[1] + two[1]) / 2], "semi"));
      const [[first], [second]] = batch.get().moves;
      const scope =
        first === second ? "as Yin et al.'s theorem says" : "outside the hypothesis of Yin et al.'s theorem";
      lines.push(
        `Cosine of the force with the segment, at its middle: ${format(denoised(chord[0] * direction[0] + chord[1] * direction[1]))} (${scope}).`,
      );
    }
    const keys = [
      ["direction of the force", { colour: COLOURS.semi }],
      ["separatrix", SEPARATRIX],
      ["segment", segment],
      ...planeKeys(points),
    ];
    ui.explain(
      [...keys, ["stable branch", { colour: COLOURS.grey }], ["saddle branch", { colour: COLOURS.grey, dashed: true }]],
      lines,
    );
  };
}
