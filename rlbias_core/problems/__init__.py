"""The examples of Yin et al. and of Pan et al., and our own."""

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
