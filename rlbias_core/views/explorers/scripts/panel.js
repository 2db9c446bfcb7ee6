// What the widgets of a live panel need in JupyterLab, so that keys reach the control that was last clicked.
/* global keepPlainKeys */
/* exported guardPanel */

function guardPanel(selector) {
  keepPlainKeys(selector);
  // A click on a slider's track moves the handle, and would leave the focus on the cell.
  const focusHandle = (event) => {
    const track = event.target.closest?.(`${selector} .slider-container`);
    const handle = track?.querySelector(".noUi-handle, .ui-slider-handle"); // in ipywidgets 8, and in 7
    setTimeout(() => handle?.focus({ preventScroll: true })); // after the cell has taken it
  };
  window.addEventListener("pointerdown", focusHandle, { capture: true });
}
