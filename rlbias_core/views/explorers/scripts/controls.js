// An explorer's controls, legend and readout. They are native inputs, so a keyboard works them.
// All text goes in through textContent.
/* global Memory, Plot, format, keepPlainKeys, stroke, svg, symbol */
/* exported mount */

function html(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

class Explorer {
  constructor(root) {
    for (const part of ["controls", "plots", "legend", "readout"]) this[part] = html(root, "div", { className: part });
    this.panels = [];
    this.notes = {};
    this.readout.setAttribute("aria-live", "polite");
    this.controls.addEventListener("input", () => this.draw());
  }

  plot(height) {
    this.panels.push(new Plot(this.plots, height));
    return this.panels.at(-1);
  }

  // A slider over a list of values. A pointer can reach each of 101, and skips some of a longer list.
  slider(name, values, start, show = format) {
    const label = html(this.controls, "label", { textContent: name });
    const input = html(label, "input", { type: "range", min: 0, max: values.length - 1, ariaLabel: name });
    const output = html(label, "output");
    const get = () => values[input.value];
    const describe = () => (input.ariaValueText = output.textContent = show(get()));
    const set = (wanted) => {
      input.value = values.reduce(
        (best, x, i) => (Math.abs(x - wanted) < Math.abs(values[best] - wanted) ? i : best),
        0,
      );
      describe();
    };
    input.addEventListener("input", describe);
    set(start);
    return { label, input, get, set, index: () => Number(input.value) };
  }

  // Let a click on a plot set a slider, to valueAt(place). The arrow keys then go on from there.
  scrub(plot, slider, valueAt) {
    plot.onClick((place) => {
      slider.set(valueAt(place));
      slider.input.focus({ preventScroll: true });
      this.draw();
    });
  }

  // A menu of things that have a name. With only one, it is not shown.
  select(name, options) {
    const label = html(this.controls, "label", { textContent: name });
    const input = html(label, "select", { ariaLabel: name });
    for (const option of options) html(input, "option", { textContent: option.name });
    if (options.length < 2) label.remove();
    return { input, get: () => options[input.selectedIndex], index: () => input.selectedIndex };
  }

  toggle(name, checked, parent = this.controls) {
    const label = html(parent, "label");
    const input = html(label, "input", { type: "checkbox", checked });
    label.append(name);
    return { get: () => input.checked, set: (wanted) => (input.checked = wanted) };
  }

  button(name, action) {
    html(this.controls, "button", { type: "button", textContent: name }).addEventListener("click", () => {
      action();
      this.draw();
    });
  }

  // Show the legend, from pairs of a name and a style, and the readout's lines. A note follows on what is hidden.
  explain(keys, lines) {
    this.legend.replaceChildren();
    for (const [name, style] of keys) {
      const entry = html(this.legend, "span");
      const swatch = svg(entry, "svg", { viewBox: "0 0 26 14", "aria-hidden": true });
      if (style.shape) symbol(swatch, 13, 7, { ...style, size: 6.5 });
      else svg(swatch, "path", { d: "M2,7H24", ...stroke(style) });
      entry.append(name);
    }
    this.readout.textContent = [...lines, ...this.panels.flatMap((plot) => plot.hidden())].join("\n");
  }
}

// Replace the still picture by the explorer, once that has drawn. `build` returns the function that draws.
function mount(root, build, data, fingerprint) {
  const live = document.createElement("div");
  const ui = new Explorer(live);
  const paint = build(ui, data);
  const place = [...document.querySelectorAll(".rlbias-explorer")].indexOf(root);
  const memory = new Memory(ui, `rlbias ${location.pathname} ${place} ${fingerprint}`);
  ui.draw = () => {
    paint();
    memory.save();
  };
  ui.button("Reset", () => memory.restore(memory.start));
  keepPlainKeys(".rlbias-explorer");
  memory.load();
  ui.draw();
  root.replaceChildren(live);
}
