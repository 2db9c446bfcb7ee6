// Stored learning curves: single seeds, their mean and its interval.
/* global COLOURS, extent, format, html */
/* exported build */

// A menu of comparisons, and a box for each arm. Return a function that gives the arms to draw.
function chooser(ui, arms, presets, folded) {
  const menu = ui.select("Comparison", presets);
  const own = html(menu.input, "option", { textContent: "your own choice", disabled: true });
  const list = html(ui.controls, "details", { open: !folded });
  html(list, "summary", { textContent: "Choose arms" });
  const groups = new Map();
  for (const task of new Set(arms.map((arm) => arm.task))) {
    groups.set(task, html(list, "fieldset"));
    html(groups.get(task), "legend", { textContent: task });
  }
  const boxes = arms.map((arm, i) => ui.toggle(arm.name, presets[0].arms.includes(i), groups.get(arm.task)));
  const ticked = (preset) => boxes.every((box, i) => box.get() === preset.arms.includes(i));
  menu.input.addEventListener("input", () => {
    if (!own.selected) boxes.forEach((box, i) => box.set(menu.get().arms.includes(i)));
  });

  return () => {
    const preset = [menu.get(), ...presets].find((each) => each && ticked(each));
    menu.input.selectedIndex = preset ? presets.indexOf(preset) : own.index;
    return preset ? preset.arms.map((i) => arms[i]) : arms.filter((_, i) => boxes[i].get());
  };
}

// An arm takes the colour reserved for it, if that is free.
function styles(arms) {
  const used = new Set();
  return arms.map((arm, i) => {
    const colour = [arm.colour, ...COLOURS.series].find((c) => c && !used.has(c));
    used.add(colour);
    return colour ? { colour } : { colour: COLOURS.series[i % COLOURS.series.length], dashed: true };
  });
}

function drawCurves(plot, { epochs, runs, mean, low, high }, style, singles) {
  const { colour } = style;
  const along = (values) => epochs.map((epoch, k) => [epoch, values[k]]);
  if (singles) for (const run of runs) plot.curve(epochs, run, { colour, width: 0.7, opacity: 0.4 });
  plot.fill([...along(low), ...along(high).reverse()], colour, 0.2);
  plot.curve(epochs, mean, style);
}

function drawFinals(plot, { finals, final: [mean, low, high] }, { colour }, x) {
  finals.forEach((end, k) =>
    plot.mark([x - 0.25 + (0.4 * k) / finals.length, end], { shape: "dot", colour, size: 2.4 }),
  );
  plot.curve([x + 0.28, x + 0.28], [low, high], { colour, width: 3 });
  plot.mark([x + 0.28, mean], { shape: "square", colour });
}

function summary({ seeds, failed }, { final: [mean, low, high] }) {
  const failures = failed === null ? "" : `, of which ${failed} collapsed or overflowed`;
  return `${format(mean)} (${format(low)} to ${format(high)}) over ${seeds} seeds${failures}.`;
}

function build(ui, { arms: allArms, presets, folded, measures }) {
  const chosen = chooser(ui, allArms, presets, folded);
  const measure = ui.select("Measure", measures);
  const singles = ui.toggle("single seeds", false);
  const [curves, finals] = [ui.plot(240), ui.plot(240)];

  return () => {
    const arms = chosen();
    const tasks = [...new Set(arms.map((arm) => arm.task))];
    const names = arms.map(({ name, task }, i) => `${i + 1}. ${name}${tasks.length > 1 ? ` on ${task}` : ""}`);
    const style = styles(arms);
    const ylabel = measure.get().name;
    const shown = arms.map((arm) => arm.measures[measure.index()]);
    const last = Math.max(1, ...shown.map((m) => m.epochs.at(-1)));
    const y = extent(shown.flatMap((m) => [m.low, m.high, m.finals, singles.get() ? m.runs : []].flat(2)));
    curves.frame({ title: "Mean and 95% confidence interval", xlabel: "epoch", ylabel, x: [0, last], y });
    finals.frame({
      title: "Each seed's last ten epochs",
      xlabel: "arm, numbered as in the legend",
      ylabel,
      x: [0.4, arms.length + 0.6],
      y,
      integers: true,
    });
    shown.forEach((runs, i) => {
      drawCurves(curves, runs, { ...style[i], name: `arm ${i + 1}` }, singles.get());
      drawFinals(finals, runs, style[i], i + 1);
    });
    if (!arms.length) return ui.explain([], ["Tick an arm to draw it."]);

    const where = tasks.length === 1 ? ` on ${tasks[0]}` : "";
    const lines = [
      `Mean ${ylabel} of the last ten epochs${where}, with its 95% confidence interval:`,
      ...arms.map((arm, i) => `${names[i]}: ${summary(arm, shown[i])}`),
    ];
    const sampled = shown.find((m) => m.runs.length < m.finals.length);
    if (singles.get() && sampled) {
      lines.push(`Thin lines are an arm's first ${sampled.runs.length} seeds. All else uses every seed.`);
    }
    ui.explain(
      arms.map((arm, i) => [`${names[i]} (${arm.seeds} seeds)`, style[i]]),
      lines,
    );
  };
}
