// Ranks the results of a search, puts an excerpt under each, and points its link at that passage.
// scripts/reading.py writes PASSAGES; the other names are Sphinx's.
/* global PASSAGES, Stemmer, splitQuery, stopwords, _highlightText */
"use strict";

const QUERY = new URLSearchParams(location.search).get("q")?.trim() ?? "";
const WORDS = splitQuery(QUERY.toLowerCase()).filter((word) => !stopwords.includes(word) && !/^\d+$/.test(word));
const STEMMER = new Stemmer();
const STEMS = WORDS.map((word) => STEMMER.stemWord(word));
const SHOWN = new Set();

const hasPhrase = (passage) => passage.text.toLowerCase().includes(QUERY.toLowerCase());

/** Count the query's words in a passage. Among equals, the whole phrase wins, and prose wins over code. */
function score(passage) {
  const text = passage.text.toLowerCase();
  const matches = STEMS.filter((stem, i) => text.includes(stem) || text.includes(WORDS[i])).length;
  const phraseBonus = hasPhrase(passage) ? 0.25 : 0;
  const proseBonus = passage.code ? 0 : 0.5;
  return matches + phraseBonus + proseBonus;
}

/** Rank an entry of the API: 3 if the query is its name, 2 if it is but for case, and otherwise 0. */
function rankOfEntry(fullName) {
  const name = `.${QUERY.replace(/\(\)$/, "")}`;
  const isMember = /\.[A-Z]\w*\./.test(fullName);
  if (isMember && /^\.[a-z]+$/.test(name)) return 0; // a plain word, such as "force", names many methods
  if (`.${fullName}`.endsWith(name)) return 3;
  return `.${fullName}`.toLowerCase().endsWith(name.toLowerCase()) ? 2 : 0;
}

/** Move the latest result above all of a lower rank. Among equals, Sphinx's order stands. */
function place(result, rank) {
  result.dataset.rank = rank;
  [...result.parentElement.children].find((other) => other.dataset.rank < rank)?.before(result);
}

async function addExcerpt(link) {
  const result = link.parentElement;
  const [page, section] = link.getAttribute("href").split("#");
  const passages = PASSAGES[page].filter((passage) => !section || passage.sections.includes(section));
  if (!passages.length) return place(result, rankOfEntry(link.textContent)); // Sphinx describes an entry of the API
  const best = passages.reduce((leader, passage) => (score(passage) > score(leader) ? passage : leader));
  link.hash = section ?? best.id;
  // Sphinx lists a heading and its page apart, and ignores the numbers in a phrase such as "Lemma 3.1".
  const key = `${page}#${section ?? best.sections[0]}`;
  if (SHOWN.has(key)) return result.remove();
  SHOWN.add(key);
  place(result, hasPhrase(best) ? 1 : 0);

  const excerpt = document.createElement("p");
  excerpt.className = "context";
  excerpt.appendChild(document.createElement(best.code ? "code" : "span")).textContent = best.text;
  result.append(excerpt);
  await window.MathJax.startup.promise;
  window.MathJax.typeset([excerpt]);
  for (const word of WORDS) _highlightText(excerpt, word, "highlighted");
}

// Sphinx lists the results one at a time.
new MutationObserver(() => {
  // Sphinx would mark these words all over the next page that is opened, inside its formulas and styles too.
  localStorage.removeItem("sphinx_highlight_terms");
  for (const link of document.querySelectorAll("ul.search > li:not(.excerpted) > a")) {
    link.parentElement.classList.add("excerpted");
    addExcerpt(link);
  }
}).observe(document.getElementById("search-results"), { childList: true, subtree: true });
