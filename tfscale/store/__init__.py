"""The files that tfscale writes and reads back: prepared inputs, models and results."""
