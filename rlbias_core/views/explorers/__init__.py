"""Explorers: figures to play with, in a page or in Jupyter. They need no running notebook and no network."""

from rlbias_core.views.explorers.page import Explorer
from rlbias_core.views.explorers.planes import escape_explorer, landscape_explorer, saddle_explorer, wall_explorer
from rlbias_core.views.explorers.runs import (
    alias_explorer,
    dial_explorer,
    results_explorer,
    switch_explorer,
    zoo_explorer,
)
from rlbias_core.views.explorers.scenes import Scene, scene_explorer

__all__ = [
    "Explorer",
    "Scene",
    "alias_explorer",
    "dial_explorer",
    "escape_explorer",
    "landscape_explorer",
    "results_explorer",
    "saddle_explorer",
    "scene_explorer",
    "switch_explorer",
    "wall_explorer",
    "zoo_explorer",
]
