"""The papers' examples, and our own."""

from rlbias_core.problems import alias, control, counterexamples, four_states, sampled, survey, switching, zoo

# corridor and forager need Gymnasium, so they are imported only when they are asked for.
__all__ = [
    "alias",
    "control",
    "corridor",
    "counterexamples",
    "forager",
    "four_states",
    "sampled",
    "survey",
    "switching",
    "zoo",
]
