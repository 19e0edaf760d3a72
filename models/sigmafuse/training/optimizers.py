"""The optimization routines that the stages share."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def apply_gradient_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()


def minimize_objective(objective: Callable[[], Tensor], parameters: Iterable[Tensor]) -> None:
    """Run L-BFGS to convergence. `objective` must be smooth, and have few `parameters`."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=200, line_search_fn="strong_wolfe")

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        loss = objective()
        torch.autograd.backward(loss)
        return loss.detach()

    optimizer.step(evaluate_objective)
