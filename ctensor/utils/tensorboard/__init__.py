"""Write event files for TensorBoard, with the `tensorboard` package, which the extra of that name installs."""

from ctensor.utils.tensorboard.writer import SummaryWriter

__all__ = ["SummaryWriter"]
