"""The fast path for any Q-network whose rows are independent: one pass a step, over the distinct states."""

from torch import Tensor

from rlbias_core.value._fast import numbered, on_table
from rlbias_core.value.training.stepper import Stepper
from rlbias_core.value.update import Method, TDUpdate


class TableStepper(Stepper):
    """Takes the predictions, the targets and the recorded values from one table."""

    def __init__(self, update: TDUpdate) -> None:
        super().__init__(update)
        self.numbered = numbered(update)

    def evaluate(self, method: Method) -> tuple[Tensor, Tensor]:
        values = self.update.values()
        return on_table(self.numbered, values, values).objective(method), values.detach().clone()
