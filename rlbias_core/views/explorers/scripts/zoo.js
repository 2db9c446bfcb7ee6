// The zoo's agents by a chosen measure, the alarm's threshold, and one agent's run.
/* global COLOURS, clamp, format, linspace, percent, range */
/* exported build */

const FATES = ["healthy", "unclear", "diverged"];
const REACH = 2.5; // powers of ten, either side of a measure's threshold

function build(ui, { agents, measures, every, steps, look, colours }) {
  const measure = ui.select(
    "Measure",
    measures.map((each, index) => ({ ...each, index })),
  );
  const score = (agent) => agent.scores[measure.get().index];
  const power = (ratio) => clamp(Math.log10(Math.max(ratio, 1e-300)), -REACH, REACH);
  agents.forEach((agent, i) => (agent.row = agent.fate + 0.7 * (((i * 0.618) % 1) - 0.5)));
  const place = (agent) => [power(score(agent) / measure.get().threshold), agent.row];
  const levels = linspace(-2, 2, 81).map((x) => Number((10 ** x).toPrecision(2)));
  const bar = ui.slider("Threshold", levels, 1, (x) => `${x} × usual`);
  const tasks = ui.select("Tasks", [
    { name: "fresh", keep: (agent) => agent.heldOut },
    { name: "used in the design", keep: (agent) => !agent.heldOut },
  ]);
  const most = Math.max(...[true, false].map((held) => agents.filter((agent) => agent.heldOut === held).length));
  const rank = ui.slider("Agent, by score", linspace(0, 1, most), 0.95, (x) => `${Math.round(100 * x)}%`);
  const [scores, run] = [ui.plot(), ui.plot()];
  Object.assign(scores, { left: 68, width: 266 }); // room for the fates' names
  const shown = () => agents.filter(tasks.get().keep).sort((a, b) => score(a) - score(b));

  scores.onClick((click) => {
    const [x, y] = scores.pixel(scores.point(click));
    const pixels = shown().map((agent) => scores.pixel(place(agent)));
    const distances = pixels.map(([across, down]) => Math.hypot(across - x, down - y));
    rank.set(distances.indexOf(Math.min(...distances)) / (distances.length - 1));
    ui.draw();
  });

  function drawScores(group, chosen) {
    scores.frame({
      title: `Every agent at step ${look}`,
      xlabel: "log₁₀ (score ÷ usual threshold), clipped",
      ylabel: "",
      x: [-REACH - 0.2, REACH + 0.2],
      y: [-0.5, 2.5],
      rows: FATES,
    });
    const [left, right] = [power(bar.get()), REACH + 1];
    const corners = range(4).map((i) => [i < 2 ? left : right, i % 3 ? 3 : -1]);
    scores.fill(corners, COLOURS.grey, 0.18);
    for (const agent of group) scores.mark(place(agent), { shape: "dot", colour: colours[agent.fate], size: 3 });
    scores.vertical(left);
    scores.mark(place(chosen), { shape: "star", colour: colours[chosen.fate] });
  }

  function drawRun({ sizes, fate }) {
    const x = [Math.log10(every), Math.log10(steps)];
    run.frame({ title: "The starred agent", xlabel: "log₁₀ step", ylabel: "log₁₀ size of |Q|", x, y: [-3.2, 1.8] });
    run.horizontal(0, { colour: COLOURS.grey, dashed: true });
    run.vertical(Math.log10(look), { colour: COLOURS.grey, width: 1 });
    run.line(
      sizes.map((size, i) => [Math.log10(every * (i + 1)), Math.log10(size)]),
      { colour: colours[fate] },
    );
  }

  return () => {
    const group = shown();
    const chosen = group[Math.round(rank.get() * (group.length - 1))];
    const level = bar.get() * measure.get().threshold;
    const alarmed = (fate) => {
      const these = group.filter((agent) => agent.fate === fate);
      const count = these.filter((agent) => score(agent) > level).length;
      return `${count} of ${these.length} (${percent(count / Math.max(these.length, 1))})`;
    };
    drawScores(group, chosen);
    drawRun(chosen);
    ui.explain(
      [
        ...FATES.map((name, fate) => [name, { shape: "dot", colour: colours[fate] }]),
        ["alarm on", { colour: COLOURS.grey, width: 12, opacity: 0.25 }],
        ["largest possible value", { colour: COLOURS.grey, dashed: true }],
        ["the forecast's step", { colour: COLOURS.grey, width: 1 }],
      ],
      [
        `Threshold ${format(level, 2)}. Hits: ${alarmed(2)}. False alarms: ${alarmed(0)}. Alarms among the unclear: ${alarmed(1)}.`,
        `Starred: score ${format(score(chosen), 2)}, alarm ${score(chosen) > level ? "on" : "off"}. ${chosen.recipe}.`,
      ],
    );
  };
}
