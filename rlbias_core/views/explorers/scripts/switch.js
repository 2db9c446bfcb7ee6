// Scrub through a training run. Four plots share one step.
/* global extent, format, range */
/* exported build */

function build(ui, { steps, losses, values, greedy, states, actions, phases, watched }) {
  const step = ui.slider("Step", steps, phases.at(-1).start, (s) => s.toLocaleString("en"));
  step.label.className = "wide";
  const plots = range(watched.steps.length ? 4 : 3).map(() => ui.plot(140));
  const x = [0, steps.at(-1) || 1];
  const logs = losses.map((each) => Math.log10(each));
  for (const plot of plots) {
    plot.onClick((place) => {
      step.set(plot.point(place)[0]);
      ui.draw();
    });
  }

  return () => {
    const now = step.index();
    const at = step.get();
    const [first, second, third, fourth] = plots;
    const frame = (plot, title, ylabel, y, rows) => plot.frame({ title, xlabel: "step", ylabel, x, y, rows });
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
    frame(second, "State values", "V(s)", extent(values.flat()));
    for (const line of values) second.curve(steps, line, { width: 1 });
    frame(third, "Greedy action", "state", [states.length - 0.5, -0.5], states);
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
    let summary = `Step ${at.toLocaleString("en")}, ${phase.name}: loss ${format(losses[now])}`;
    if (fourth) {
      const k = Math.max(
        watched.steps.findLastIndex((s) => s <= at),
        0,
      );
      frame(fourth, "Top eigenvalue of M", "real part", extent([0, ...watched.top])).horizontal(0);
      fourth.curve(watched.steps, watched.top, { width: 1.5 });
      fourth.mark([watched.steps[k], watched.top[k]], { shape: "dot" });
      summary += `, top eigenvalue ${format(watched.top[k])}`;
    }
    for (const plot of plots) plot.vertical(at);
    const each = states.map((name, s) => `${name}: ${actions[greedy[s][now]].name}, ${format(values[s][now])}`);
    const keys = [
      ...phases.map((p) => [p.name, p]),
      ...actions.map(({ name, colour }) => [name, { shape: "square", colour }]),
    ];
    ui.explain(keys, [`${summary}.`, `Action and value. ${each.join(" · ")}`]);
  };
}
