"""The shortcut that training and stability share: each distinct state is evaluated once."""

from rlbias_core.value._fast.merged import can_merge, merge_if_it_pays, numbered, on_table

__all__ = ["can_merge", "merge_if_it_pays", "numbered", "on_table"]
