"""From any force to its stationary density, effective landscape and flux, and its mean first-passage times."""

from rlbias_core.landscape.grid import Grid
from rlbias_core.landscape.passage import Passage, first_passage
from rlbias_core.landscape.process import generator
from rlbias_core.landscape.solve import Landscape, LandscapeWarning, solve_landscape, solve_landscapes

__all__ = [
    "Grid",
    "Landscape",
    "LandscapeWarning",
    "Passage",
    "first_passage",
    "generator",
    "solve_landscape",
    "solve_landscapes",
]
