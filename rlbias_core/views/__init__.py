"""Figures and tables. They call the core and hold no science."""

from rlbias_core._drawing import style
from rlbias_core._drawing.notebook import Picture, Table, show, table
from rlbias_core._drawing.style import curves, draw_arrows, draw_field, draw_streamlines, panels
from rlbias_core.views.diagrams import alias_diagram, four_state_diagram, grid_world_diagram, mdp_diagram
from rlbias_core.views.features import feature_maps
from rlbias_core.views.forecasts import watched_runs, zoo_figure
from rlbias_core.views.frames import strips
from rlbias_core.views.landscapes import (
    draw_chances,
    draw_flow,
    draw_loss,
    draw_manifold,
    draw_paths,
    draw_potential,
    draw_regions,
    draw_solutions,
    loss_and_landscape,
    two_updates,
)
from rlbias_core.views.learning import (
    controls,
    corrections,
    draw_estimates,
    draw_intervals,
    draw_runs,
    five_tasks,
    off_policy,
)
from rlbias_core.views.ppo import ppo_corridor, ppo_dial, ppo_tasks
from rlbias_core.views.switches import draw_greedy, draw_history_loss, escape_study, switch_run

__all__ = [
    "Picture",
    "Table",
    "alias_diagram",
    "mdp_diagram",
    "controls",
    "corrections",
    "curves",
    "draw_arrows",
    "draw_chances",
    "draw_estimates",
    "draw_field",
    "draw_flow",
    "draw_greedy",
    "draw_history_loss",
    "draw_intervals",
    "draw_loss",
    "draw_manifold",
    "draw_paths",
    "draw_potential",
    "draw_regions",
    "draw_runs",
    "draw_solutions",
    "draw_streamlines",
    "escape_study",
    "feature_maps",
    "five_tasks",
    "four_state_diagram",
    "grid_world_diagram",
    "loss_and_landscape",
    "off_policy",
    "panels",
    "ppo_corridor",
    "ppo_dial",
    "ppo_tasks",
    "show",
    "strips",
    "style",
    "switch_run",
    "table",
    "two_updates",
    "watched_runs",
    "zoo_figure",
]
