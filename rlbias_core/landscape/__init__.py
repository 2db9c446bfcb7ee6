"""From any force field to its stationary density, potential and flux."""

from rlbias_core.landscape.grid import Grid
from rlbias_core.landscape.process import Force, generator
from rlbias_core.landscape.solve import Landscape, LandscapeWarning, solve_landscape, solve_landscapes

__all__ = ["Force", "Grid", "Landscape", "LandscapeWarning", "generator", "solve_landscape", "solve_landscapes"]
