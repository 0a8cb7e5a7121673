"""The known porting mistakes, and the search that confirms them by replay."""

# Each registers its mistakes when it is imported, and they are tried in this order.
from lockstep.checking.logistic.mistakes import in_losses, in_precision, in_updates, in_workers

__all__ = ["in_losses", "in_precision", "in_updates", "in_workers"]
