// The linear model with one feature and two actions, as in rlbias_core.value, and how its plane is drawn.
// A row is a transition. It has a feature, a successor (γφ(s′), or 0 at a terminal state),
// an action, a reward and a weight.
/* global COLOURS */
/* exported SEPARATRIX, drawSeparatrix, error, framePlane, labelSolutions, markSolutions, planeKeys */
/* exported saddleIn, solutions, trajectory */

const greedy = (row, theta) => Number(row.successor * theta[1] > row.successor * theta[0]);
const error = (row, theta) => row.feature * theta[row.action] - row.reward - row.successor * theta[greedy(row, theta)];
const loss = (rows, theta) => rows.reduce((sum, row) => sum + row.weight * error(row, theta) ** 2, 0);

function force(rows, theta, method) {
  const result = [0, 0];
  for (const row of rows) {
    const slope = 2 * row.weight * error(row, theta);
    result[row.action] -= slope * row.feature;
    if (method === "residual") result[greedy(row, theta)] += slope * row.successor;
  }
  return result;
}

function trajectory(rows, start, method, { steps, lr, every }) {
  const path = [start];
  const ceiling = 1e12 * Math.max(loss(rows, start), 1);
  let theta = start;
  for (let step = 1; step <= steps; step++) {
    const [x, y] = force(rows, theta, method);
    theta = [theta[0] + lr * x, theta[1] + lr * y];
    if (!(loss(rows, theta) < ceiling)) return { path, diverged: true };
    if (step % every === 0) path.push(theta);
  }
  return { path, diverged: false };
}

// The isolated fixed points of the semi-gradient, for successors of at least 0.
function solutions(rows) {
  return [0, 1].flatMap((side) => {
    const jacobian = [
      [0, 0],
      [0, 0],
    ];
    const offset = [0, 0];
    for (const { action, feature, successor, reward, weight } of rows) {
      jacobian[action][action] -= 2 * weight * feature * feature;
      jacobian[action][side] += 2 * weight * feature * successor;
      offset[action] += 2 * weight * feature * reward;
    }
    const [[a, b], [c, d]] = jacobian;
    const determinant = a * d - b * c;
    if (Math.abs(determinant) <= 1e-12 * (a * a + b * b + c * c + d * d)) return [];
    const theta = [(b * offset[1] - d * offset[0]) / determinant, (c * offset[0] - a * offset[1]) / determinant];
    const lead = theta[side] - theta[1 - side];
    const tied = Math.abs(lead) <= 1e-9 * Math.hypot(...theta);
    if (tied) return side ? [] : [{ side, theta, kind: "on the boundary" }];
    if (lead < 0) return [];
    if (determinant < 0) return [{ side, theta, kind: "saddle" }];
    return [{ side, theta, kind: a + d < 0 ? "stable" : "unstable" }];
  });
}

// The semi-gradient's path from a point, in steps of one length. A negative length follows it backwards.
function streamline(rows, start, length, steps) {
  const path = [start];
  while (path.length <= steps) {
    const theta = path.at(-1);
    const direction = force(rows, theta, "semi");
    path.push(theta.map((x, i) => x + (length * direction[i]) / Math.hypot(...direction)));
  }
  return path;
}

// The two paths that end at a saddle. They reach it along the parameter of the action that is not greedy there.
function separatrix(rows, { theta, side }, length, steps) {
  return [-length, length].map((shift) => {
    const beside = theta.map((x, i) => (i === side ? x : x + shift));
    return streamline(rows, beside, -length, steps);
  });
}

const BOUNDARY = { dashes: "1.5 2.5", width: 1.2 };
const SEPARATRIX = { dashed: true };
const star = (side) => ({ name: solutionName(side), shape: "star", colour: COLOURS.solutions[side] });
const solutionName = (side) => `solution π${"₁₂"[side]}`;
const planeKeys = (points) => [
  ["policy boundary", BOUNDARY],
  ...points.map((p) => [`${solutionName(p.side)}, ${p.kind}`, star(p.side)]),
];

function framePlane(plot, title, [x, y]) {
  return plot.frame({ title, xlabel: "θ(a₁)", ylabel: "θ(a₂)", x, y });
}

const isInside = (theta, bounds) => theta.every((x, i) => x >= bounds[i][0] && x <= bounds[i][1]);
const saddleIn = (bounds, points) => points.find((p) => p.kind === "saddle" && isInside(p.theta, bounds))?.theta;

function drawSeparatrix(plot, rows, points) {
  const length = (plot.x[1] - plot.x[0]) / 200;
  for (const saddle of points.filter((p) => p.kind === "saddle")) {
    for (const path of separatrix(rows, saddle, length, 400)) plot.line(path, SEPARATRIX);
  }
}

function markSolutions(plot, points) {
  plot.line(
    plot.x.map((x) => [x, x]),
    BOUNDARY,
  );
  for (const { theta, side } of points) plot.mark(theta, star(side));
}

function labelSolutions(plot, points) {
  for (const { theta, kind } of points) if (isInside(theta, [plot.x, plot.y])) plot.label(theta, kind);
}
