"""Small problems whose optimal values are known, for asking whether the semi-gradient keeps the right solution."""

from rlbias_core.problems.survey.census import UNSTABLE, census
from rlbias_core.problems.survey.drawing import Problem, random_problem, toll_gate

__all__ = ["UNSTABLE", "Problem", "census", "random_problem", "toll_gate"]
