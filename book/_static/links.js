// Makes sure that a link shows what it leads to: it opens any fold in the way, and closes the drawer that it was in.
"use strict";

function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target) return;
  const closed = [...document.querySelectorAll("article details:not([open])")].filter(
    (fold) => fold.contains(target) || (fold.matches(".fold") && fold.parentElement === target),
  );
  for (const fold of closed) fold.open = true;
  if (closed.length) target.scrollIntoView({ behavior: "instant" });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  link?.closest("dialog")?.close();
  if (link?.href === location.href) revealTarget(); // the address will not change, but the fold may have been closed
});
window.addEventListener("hashchange", revealTarget);
revealTarget();
