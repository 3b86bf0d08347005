"""Loss functions that ignore the positions whose label is `MASKED`."""

from torch import Tensor, nn

from tfscale.genome.labels import MASKED


def compute_masked_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean binary cross-entropy over the positions that are not masked."""
    weights = (labels != MASKED).float()
    total_loss = nn.functional.binary_cross_entropy_with_logits(
        logits, labels.clamp(min=0).float(), weights, reduction="sum"
    )
    return total_loss / weights.sum().clamp(min=1)


def compute_masked_squared_error(outputs: Tensor, labels: Tensor) -> Tensor:
    """Return the mean squared error over the positions that are not masked."""
    is_scored = labels != MASKED
    return ((outputs - labels).square() * is_scored).sum() / is_scored.sum().clamp(min=1)
