// The zoo's agents by a chosen measure, the alarm's threshold, and one agent's run.
/* global COLOURS, clamp, format, linspace, percent, range */
/* exported build */

const OUTCOMES = ["healthy", "unclear", "diverged"];
const REACH = 2.5; // powers of ten, either side of a measure's threshold

function build(ui, { agents, measures, every, steps, look, colours }) {
  const measure = ui.select(
    "Measure",
    measures.map((each, index) => ({ ...each, index })),
  );
  const value = (agent) => agent.measures[measure.get().index];
  const power = (ratio) => clamp(Math.log10(Math.max(ratio, 1e-300)), -REACH, REACH);
  agents.forEach((agent, i) => (agent.row = agent.outcome + 0.7 * (((i * 0.618) % 1) - 0.5)));
  const place = (agent) => [power(value(agent) / measure.get().threshold), agent.row];
  const levels = linspace(-2, 2, 81).map((x) => Number((10 ** x).toPrecision(2)));
  const bar = ui.slider("Threshold", levels, 1, (x) => `${x} × default`);
  const tasks = ui.select("Tasks", [
    { name: "held-out", keep: (agent) => agent.heldOut },
    { name: "development", keep: (agent) => !agent.heldOut },
  ]);
  const most = Math.max(...[true, false].map((held) => agents.filter((agent) => agent.heldOut === held).length));
  const rank = ui.slider("Agent, by rank", linspace(0, 1, most), 0.95, (x) => `${Math.round(100 * x)}%`);
  const [everyone, run] = [ui.plot(), ui.plot()];
  Object.assign(everyone, { left: 68, width: 266 }); // room for the outcomes' names
  const shown = () => agents.filter(tasks.get().keep).sort((a, b) => value(a) - value(b));

  ui.scrub(everyone, rank, (click) => {
    const [x, y] = everyone.pixel(everyone.point(click));
    const pixels = shown().map((agent) => everyone.pixel(place(agent)));
    const distances = pixels.map(([across, down]) => Math.hypot(across - x, down - y));
    return distances.indexOf(Math.min(...distances)) / (distances.length - 1);
  });

  function drawAgents(group, chosen) {
    everyone.frame({
      title: `Every agent at step ${look}`,
      xlabel: "log₁₀ (measure ÷ default threshold), clipped",
      ylabel: "",
      x: [-REACH - 0.2, REACH + 0.2],
      y: [-0.5, 2.5],
      rows: OUTCOMES,
    });
    const [left, right] = [power(bar.get()), REACH + 1];
    const corners = range(4).map((i) => [i < 2 ? left : right, i % 3 ? 3 : -1]);
    everyone.fill(corners, COLOURS.grey, 0.18);
    for (const agent of group) everyone.mark(place(agent), { shape: "dot", colour: colours[agent.outcome], size: 3 });
    everyone.vertical(left);
    everyone.mark(place(chosen), { shape: "star", colour: colours[chosen.outcome] });
  }

  function drawRun({ sizes, outcome }) {
    const x = [Math.log10(every), Math.log10(steps)];
    run.frame({ title: "The starred agent", xlabel: "log₁₀ step", ylabel: "log₁₀ normalised |Q|", x, y: [-3.2, 1.8] });
    run.horizontal(0, { colour: COLOURS.grey, dashed: true });
    run.vertical(Math.log10(look), { colour: COLOURS.grey, width: 1 });
    run.line(
      sizes.map((size, i) => [Math.log10(every * (i + 1)), Math.log10(size)]),
      { colour: colours[outcome] },
    );
  }

  return () => {
    const group = shown();
    const chosen = group[Math.round(rank.get() * (group.length - 1))];
    const level = bar.get() * measure.get().threshold;
    const alarmed = (outcome) => {
      const these = group.filter((agent) => agent.outcome === outcome);
      const count = these.filter((agent) => value(agent) > level).length;
      return `${count} of ${these.length} (${percent(count / Math.max(these.length, 1))})`;
    };
    drawAgents(group, chosen);
    drawRun(chosen);
    ui.explain(
      [
        ...OUTCOMES.map((name, outcome) => [name, { shape: "dot", colour: colours[outcome] }]),
        ["alarm on", { colour: COLOURS.grey, width: 12, opacity: 0.25 }],
        ["value bound", { colour: COLOURS.grey, dashed: true }],
        ["step of the check", { colour: COLOURS.grey, width: 1 }],
      ],
      [
        `Threshold ${format(level, 2)}. True-positive rate: ${alarmed(2)}. False-positive rate: ${alarmed(0)}. Alarms among the unclear: ${alarmed(1)}.`,
        `Starred agent: measure ${format(value(chosen), 2)}, alarm ${value(chosen) > level ? "on" : "off"}. ${chosen.recipe}.`,
      ],
    );
  };
}
