// The corridor of rlbias_core.problems.alias, in closed form. Returns are shares of the best that state aliasing allows.
/* global COLOURS, format, linspace, percent, range */
/* exported build */

function corridor(gamma, length, epsilon) {
  const g = gamma ** length;
  const best = (1 + epsilon) / 2;
  const share = (p) => (p * (1 - Math.max(p - epsilon, 0))) / best ** 2;
  const biased = Math.max((g * (1 + epsilon)) / (1 + g), epsilon); // below ε, q is stuck at 0 and p only gains
  return { unbiased: best, biased, share, kept: share(biased) };
}

function build(ui, start) {
  const gamma = ui.slider(
    "γ",
    [...range(49).map((i) => (50 + i) / 100), ...range(11).map((i) => (990 + i) / 1000)],
    start.gamma,
  );
  const epsilon = ui.slider("ε", linspace(0, 1, 101), start.epsilon);
  const lengths = range(500).map((i) => i + 1);
  const offered = lengths.filter((k) => k <= 20 || k % 10 === 0 || k === start.length);
  const length = ui.slider("Corridor length", offered, start.length);
  const [hill, decay] = [ui.plot(220), ui.plot(220)];
  const ps = linspace(0, 1, 201);
  const dots = {
    unbiased: { name: "the unbiased fixed point", shape: "dot", colour: COLOURS.unbiased, size: 7 },
    biased: { name: "the biased fixed point", shape: "square", colour: COLOURS.biased, size: 6 },
  };

  return () => {
    const at = (k) => corridor(gamma.get(), k, epsilon.get());
    const here = at(length.get());
    const axis = { ylabel: "return ÷ best return", y: [0, 1.05] };
    hill.frame({ title: "Each update's fixed point", xlabel: "p, the probability of going on", x: [0, 1], ...axis });
    hill.curve(ps, ps.map(here.share));
    for (const [name, style] of Object.entries(dots)) hill.mark([here[name], here.share(here[name])], style);
    decay.frame({ title: "Return at the biased fixed point", xlabel: "corridor length", x: [0, 500], ...axis });
    decay.curve(
      lengths,
      lengths.map((k) => at(k).kept),
      { colour: COLOURS.biased },
    );
    decay.mark([length.get(), here.kept], dots.biased);
    ui.explain(
      [["return", {}], ...Object.entries(dots).map(([name, style]) => [`${name} fixed point`, style])],
      [
        `The unbiased update converges to p = ${format(here.unbiased)} and the biased one to p = ${format(here.biased)}, which loses ${percent(1 - here.kept)} of the return.`,
      ],
    );
  };
}
