// Scrub through a training run. Four plots share one step.
/* global COLOURS, extent, format, range, whole */
/* exported build */

function build(ui, { steps, losses, values, greedy, states, actions, phases, watched }) {
  const step = ui.slider("Step", steps, phases.at(-1).start, whole);
  step.label.className = "wide";
  const plots = range(watched.steps.length ? 4 : 3).map(() => ui.plot(140));
  const x = [0, steps.at(-1) || 1];
  const logs = losses.map((each) => Math.log10(each));
  const frame = (plot, title, ylabel, y, rows) => plot.frame({ title, xlabel: "step", ylabel, x, y, rows });
  for (const plot of plots) ui.scrub(plot, step, (place) => plot.point(place)[0]);

  // The eigenvalue is known only at the steps that were watched. Return a sentence on the latest.
  function drawEigenvalue(plot, at) {
    frame(plot, "Top eigenvalue of M", "real part", extent([0, ...watched.top])).horizontal(0);
    plot.curve(watched.steps, watched.top, { width: 1.5 });
    const k = watched.steps.findLastIndex((s) => s <= at);
    if (k < 0) return "The top eigenvalue has not been measured yet.";
    const [when, top] = [watched.steps[k], watched.top[k]];
    if (Number.isFinite(top)) plot.mark([when, top], { shape: "dot", colour: when === at ? COLOURS.ink : "white" });
    if (when === at) return `Top eigenvalue: ${format(top)}.`;
    return `The top eigenvalue was not measured at this step. At step ${whole(when)} it was ${format(top)}.`;
  }

  // Name each state's line at its end. Lines that end too close together share a label.
  function nameStates(plot) {
    const ends = states.map((name, s) => ({ name, at: [plot.x[1], values[s].at(-1)] }));
    const groups = [];
    for (const end of ends.filter(({ at }) => Number.isFinite(at[1])).sort((a, b) => a.at[1] - b.at[1])) {
      const last = groups.at(-1);
      if (last && plot.pixel(last[0].at)[1] - plot.pixel(end.at)[1] < 10) last.push(end);
      else groups.push([end]);
    }
    for (const group of groups) {
      plot.label(group[0].at, group.length > 4 ? `${group.length} states` : group.map(({ name }) => name).join(", "));
    }
  }

  return () => {
    const now = step.index();
    const at = step.get();
    const [first, second, third, fourth] = plots;
    frame(first, "Loss", "log₁₀ loss", extent(logs));
    phases.forEach(({ start, colour }, i) => {
      const inside = (k) => steps[k] >= start && steps[k] <= (phases[i + 1]?.start ?? Infinity);
      first.curve(
        steps,
        logs.map((y, k) => (inside(k) ? y : NaN)),
        { colour },
      );
    });
    if (Number.isFinite(logs[now])) first.mark([at, logs[now]], { shape: "dot" });
    const wider = [0, 1.5 * x[1]]; // to leave room for the states' names
    second.frame({ title: "State values", xlabel: "step", ylabel: "V(s)", x: wider, y: extent(values.flat(), 0.1) });
    values.forEach((line, s) => second.curve(steps, line, { name: states[s], width: 1 }));
    nameStates(second);
    frame(third, "Greedy action", "state", [states.length - 0.5, -0.5], states);
    third.area.setAttribute("shape-rendering", "crispEdges"); // so that no earlier action shows between two rows
    greedy.forEach((line, s) =>
      line.forEach((action, k) => {
        if (action === line[k - 1]) return;
        third.fill(
          [
            [steps[k], s - 0.5],
            [x[1], s - 0.5],
            [x[1], s + 0.5],
            [steps[k], s + 0.5],
          ],
          actions[action].colour,
        );
      }),
    );
    const phase = phases.findLast((each) => each.start <= at);
    const summary = [`Step ${whole(at)}, ${phase.name}: loss ${format(losses[now])}.`];
    if (fourth) summary.push(drawEigenvalue(fourth, at));
    for (const plot of plots) plot.vertical(at);
    const each = states.map((name, s) => `${name}: ${actions[greedy[s][now]].name}, ${format(values[s][now])}`);
    const keys = [
      ...phases.map((p) => [p.name, p]),
      ...actions.map(({ name, colour }) => [name, { shape: "square", colour }]),
    ];
    ui.explain(keys, [summary.join(" "), `Greedy action and value. ${each.join(" · ")}`]);
  };
}
