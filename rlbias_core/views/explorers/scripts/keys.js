// Who gets a key, in an explorer or a panel. A plain key works the control that has the focus.
// A key with a modifier, such as Ctrl+S, Shift+Enter or Alt+Left, belongs to JupyterLab or to the browser.
/* exported isPlain, keepPlainKeys */

const isPlain = (event) => !(event.ctrlKey || event.metaKey || event.altKey || event.shiftKey);

// JupyterLab takes plain keys as commands to the notebook, unless the focused element itself has this mark.
function keepPlainKeys(selector) {
  const mark = (event) => {
    if (event.target.closest?.(selector)) event.target.toggleAttribute("data-lm-suppress-shortcuts", isPlain(event));
  };
  window.addEventListener("keydown", mark, { capture: true });
}
