// Stored learning curves: single seeds, their mean and its interval.
/* global COLOURS, extent, format, html */
/* exported build */

function build(ui, { tasks, measures }) {
  const task = ui.select("Task", tasks);
  const measure = ui.select("Measure", measures);
  const seeds = ui.toggle("single seeds", false);
  const list = html(ui.controls, "div", { className: "group" });
  const [curves, finals] = [ui.plot(240), ui.plot(240)];
  const wanted = new Map();
  let boxes = [];
  const offer = () => {
    boxes.forEach(({ arm, get }) => wanted.set(arm.name, get()));
    list.replaceChildren();
    boxes = task.get().arms.map((arm, i) => ({ arm, ...ui.toggle(arm.name, wanted.get(arm.name) ?? i < 2, list) }));
  };
  task.input.addEventListener("input", offer);
  offer();

  // An arm takes the colour reserved for it, if that is free.
  const styles = (arms) => {
    const used = new Set();
    return arms.map((arm, i) => {
      const colour = [arm.colour, ...COLOURS.series].find((c) => c && !used.has(c));
      used.add(colour);
      return colour ? { colour } : { colour: COLOURS.series[i % COLOURS.series.length], dashed: true };
    });
  };

  return () => {
    const arms = boxes.filter((box) => box.get()).map((box) => box.arm);
    const style = styles(arms);
    const ylabel = measure.get().name;
    const shown = arms.map((arm) => arm.measures[measure.index()]);
    const last = Math.max(1, ...shown.map((m) => m.epochs.at(-1)));
    const y = extent(shown.flatMap((m) => [...m.low, ...m.high, ...m.finals, ...(seeds.get() ? m.runs.flat() : [])]));
    curves.frame({ title: "Mean, with its 95% interval", xlabel: "epoch", ylabel, x: [0, last], y });
    finals.frame({
      title: "Each seed's last ten epochs",
      xlabel: "arm, as numbered below",
      ylabel,
      x: [0.4, arms.length + 0.6],
      y,
      whole: true,
    });
    shown.forEach(({ epochs, runs, mean, low, high, finals: ends, final }, i) => {
      const { colour } = style[i];
      const along = (values) => epochs.map((epoch, k) => [epoch, values[k]]);
      if (seeds.get()) for (const run of runs) curves.curve(epochs, run, { colour, width: 0.7, opacity: 0.4 });
      curves.fill([...along(low), ...along(high).reverse()], colour, 0.2);
      curves.curve(epochs, mean, style[i]);
      ends.forEach((end, k) =>
        finals.mark([i + 0.75 + (0.4 * k) / ends.length, end], { shape: "dot", colour, size: 2.4 }),
      );
      finals.line(
        [
          [i + 1.28, final[1]],
          [i + 1.28, final[2]],
        ],
        { colour, width: 3 },
      );
      finals.mark([i + 1.28, final[0]], { shape: "square", colour });
    });
    const line = ({ final: [mean, low, high], finals: ends }, i) =>
      `${i + 1}. ${arms[i].name}: ${format(mean)} (${format(low)} to ${format(high)}); ${arms[i].failed} of ${ends.length} seeds collapsed or overflowed.`;
    ui.explain(
      arms.map((arm, i) => [`${i + 1}. ${arm.name}`, style[i]]),
      arms.length ? shown.map(line) : ["Tick an arm to draw it."],
    );
  };
}
