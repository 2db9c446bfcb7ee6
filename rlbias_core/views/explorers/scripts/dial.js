// What PPO learned in the forager's task, with and without γᵗ, at each blur of the stored study.
/* global COLOURS, format */
/* exported build */

const MEASURES = [
  { name: "discounted", range: [0, 5.4] },
  { name: "undiscounted", range: [0, 21.5] },
];

// The density of the light around its mean, scaled to a height of 1. With no noise it is a narrow spike.
function bump(mean, blur, x) {
  return Math.exp(-((x - mean) ** 2) / (2 * Math.max(blur, 1e-3)));
}

function build(ui, { blurs, readings, updates, seeds }) {
  const blur = ui.slider("Blur", blurs, 0.75);
  const measure = ui.select("Return", MEASURES);
  const [choices, returns] = [ui.plot(220), ui.plot(220)];
  const light = [
    { name: "morning light", sign: 1, colour: COLOURS.grey },
    { name: "afternoon light", sign: -1, colour: COLOURS.purple },
  ];
  const styleOf = ({ update }) => ({ colour: COLOURS[update], shape: update === "biased" ? "square" : "dot" });

  return () => {
    const [i, { name, range }] = [blur.index(), measure.get()];
    const x = [readings[0], readings.at(-1)];
    choices.frame({
      title: "The learned policy",
      xlabel: "observed light",
      ylabel: "probability of the meadow",
      x,
      y: [0, 1.05],
    });
    for (const { sign, colour } of light) {
      const outline = readings.map((each) => [each, 0.5 * bump(sign * Math.sqrt(1 - blur.get()), blur.get(), each)]);
      choices.fill([[x[0], 0], ...outline, [x[1], 0]], colour, 0.3);
    }
    returns.frame({ title: "Its return", xlabel: "blur", ylabel: `${name} return`, x: [-0.05, 1.05], y: range });
    for (const each of updates) {
      const style = styleOf(each);
      const learner = `${each.name} PPO`;
      choices.curve(readings, each.meadow[i], { ...style, name: learner });
      choices.vertical(each.thresholds[i], { ...style, name: `the threshold of ${learner}`, width: 1, dashed: true });
      returns.curve(blurs, each.returns[name], style);
      returns.mark([blur.get(), each.returns[name][i]], { ...style, name: learner, size: 7 });
    }
    const [plain, weighted] = updates.map((each) => format(each.returns[name][i]));
    ui.explain(
      [
        ...updates.map((each) => [`${each.name} PPO`, { colour: COLOURS[each.update] }]),
        ["threshold, in theory", { width: 1, dashed: true }],
        ...light.map((each) => [each.name, { colour: each.colour, width: 9, opacity: 0.4 }]),
      ],
      [`The ${name} return is ${plain} for plain PPO and ${weighted} with γᵗ. Each is a mean over ${seeds} seeds.`],
    );
  };
}
