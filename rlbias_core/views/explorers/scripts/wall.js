// One force in boxes of several widths.
/* global COLOURS, bilinear, extent, pair, percent */
/* global framePlane, labelSolutions, markSolutions, planeKeys, saddleIn */
/* exported build */

function build(ui, { boxes, points }) {
  const widths = boxes.map((box) => box.width);
  const width = ui.slider("Width of the box", widths, 9.5);
  const [plane, shares] = [ui.plot(), ui.plot()];
  const mean = { shape: "dot", colour: "white", size: 4 };
  const curves = [
    ["beyond the saddle", "beyond", { colour: COLOURS.ink }],
    ["against a wall", "held", { colour: COLOURS.purple, dashed: true }],
  ];

  return () => {
    const box = boxes[width.index()];
    framePlane(plane, "Effective landscape U", box.bounds);
    plane.field(width.index(), (u, v) => bilinear(box.potential, u, v), saddleIn(box.bounds, points));
    markSolutions(plane, points);
    labelSolutions(plane, points);
    plane.mark(box.centre, mean);
    shares.frame({
      title: "Where the probability mass is",
      xlabel: "width of the box",
      ylabel: "share of the mass",
      x: extent(widths),
      y: [-0.03, 1.03],
    });
    for (const [name, key, style] of curves) {
      shares.curve(
        widths,
        boxes.map((each) => each[key]),
        { ...style, name: `the mass ${name}` },
      );
    }
    shares.vertical(box.width);
    shares.mark([box.width, box.beyond], { shape: "dot" });
    ui.explain(
      [
        ...planeKeys(points),
        ["mean of the stationary density", mean],
        ...curves.map(([name, , style]) => [name, style]),
      ],
      [
        `In a box ${box.width} wide, ${percent(box.beyond)} of the mass lies beyond the saddle. The mean is ${pair(box.centre)}.`,
      ],
    );
  };
}
