// SGD runs of Q-learning that leave a stable solution, against the predicted mean first-passage time.
/* global COLOURS, format, linspace, whole */
/* global SEPARATRIX, drawSeparatrix, error, framePlane, markSolutions, planeKeys */
/* exported build */

const RUNS = 100;
const FRAMES = 100;
const LONGEST = 100000; // the most steps for which a run is followed
const PLANE = [
  [-12, 9],
  [-13, 8],
];

// Uniform numbers in (0, 1), from Marsaglia's xorshift, so that the same settings show the same runs.
function uniforms(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

// Follow runs on two transitions of equal weight. Each has its places, `every` steps apart, and the step at which it escaped.
function simulate(rows, start, exit, { lr, noise, every, runs, seed }) {
  const random = uniforms(seed);
  const gaussian = () => Math.sqrt(-2 * Math.log(random())) * Math.cos(2 * Math.PI * random());
  return Array.from({ length: runs }, () => {
    const theta = [...start];
    const places = [start];
    for (let step = 1; step <= every * FRAMES; step++) {
      const row = rows[Number(random() < 0.5)];
      theta[row.action] -= 2 * lr * (error(row, theta) - noise * gaussian()) * row.feature;
      if (theta[1] > exit) return { places, last: [theta[0], exit], escapedAt: step };
      if (step % every === 0) places.push([...theta]);
    }
    return { places, escapedAt: Infinity };
  });
}

const roughly = (x) => (x < 1e7 ? whole(Number(x.toPrecision(3))) : format(x, 2));

// If escapes come at a steady rate, the mean time is the steps watched over the escapes seen.
function measured(runs, horizon) {
  const escapes = runs.filter((run) => run.escapedAt <= horizon).length;
  if (escapes < 5) return `Escapes in ${whole(horizon)} steps: ${escapes}, too few to measure it.`;
  const mean = runs.reduce((sum, run) => sum + Math.min(run.escapedAt, horizon), 0) / escapes;
  const reach = Math.exp(1.96 / Math.sqrt(escapes));
  return `Followed for ${whole(horizon)} steps, these runs give ${roughly(mean)} (95% confidence interval ${roughly(mean / reach)} to ${roughly(mean * reach)}).`;
}

function build(ui, { rows, points, start, exit, learningRates, noises, predicted }) {
  const lr = ui.slider("Learning rate η", learningRates, 4);
  const noise = ui.slider("Reward noise κ", noises, 0.5);
  const time = ui.slider("Time", linspace(0, FRAMES, FRAMES + 1), 15, (frame) => `${frame}%`);
  const [plane, survival] = [ui.plot(), ui.plot()];
  const staying = { shape: "dot", colour: COLOURS.semi, size: 3 };
  const gone = { shape: "square", colour: COLOURS.purple, size: 4 };
  const prediction = { colour: COLOURS.grey, dashed: true };
  const threshold = { colour: COLOURS.purple, width: 1 };
  ui.notes.seed = 1;
  let shown = {};
  let player;
  const stop = () => {
    clearInterval(player);
    ui.readout.ariaBusy = false;
  };

  ui.button("Play", () => {
    stop();
    ui.readout.ariaBusy = true; // so that a screen reader does not read out every frame
    time.set(0);
    player = setInterval(() => {
      time.set(time.get() + 1);
      if (time.get() === FRAMES) stop();
      ui.draw();
    }, 80);
  });
  ui.button("New runs", () => ui.notes.seed++);
  time.input.addEventListener("input", stop);

  return () => {
    const mean = predicted[lr.index()][noise.index()];
    const every = Math.ceil(Math.min(4 * mean, LONGEST) / FRAMES);
    const settings = { lr: lr.get(), noise: noise.get(), every, runs: RUNS, seed: ui.notes.seed };
    const key = JSON.stringify(settings);
    if (shown.key !== key) shown = { key, runs: simulate(rows, start, exit, settings) };
    const { runs } = shown;
    const now = every * time.get();
    const horizon = every * FRAMES;
    const stillThere = (step) => runs.filter((run) => run.escapedAt > step).length;

    framePlane(plane, `${RUNS} runs from the stable solution`, PLANE);
    plane.horizontal(exit, threshold);
    drawSeparatrix(plane, rows, points);
    for (const run of runs) {
      if (run.escapedAt > now) plane.mark(run.places[time.get()], staying);
      else plane.mark(run.last, gone);
    }
    markSolutions(plane, points);

    const steps = linspace(0, horizon, FRAMES + 1);
    const past = steps.slice(0, time.get() + 1);
    const expected = (step) => RUNS * Math.exp(-step / mean);
    survival.frame({
      title: "Runs that have not escaped",
      xlabel: "step",
      ylabel: "runs",
      x: [0, horizon],
      y: [0, 1.03 * RUNS],
    });
    survival.curve(steps, steps.map(expected), prediction);
    survival.curve(past, past.map(stillThere), { colour: COLOURS.semi });
    survival.mark([now, stillThere(now)], { ...staying, size: 5 });
    ui.explain(
      [
        ...planeKeys(points),
        ["separatrix", SEPARATRIX],
        ["not escaped", staying],
        ["escaped", gone],
        ["exit", threshold],
        ["predicted", prediction],
      ],
      [
        `At step ${whole(now)}, the number that remain is ${stillThere(now)}, and the prediction is ${Math.round(expected(now))}.`,
        `The predicted mean first-passage time is ${roughly(mean)} steps. ${measured(runs, horizon)}`,
      ],
    );
  };
}
