"""Publish tfscale's Prometheus metrics, which Ray exports with the prefix `ray_tfscale_`."""

from threading import Event, Thread
from typing import Self

from ray.util.metrics import Gauge

GAUGE_DESCRIPTIONS = {
    "bases_per_second": "Track bases predicted per second since the stage started.",
    "shards_done": "Number of completed tasks in a stage.",
    "shards_total": "Total number of tasks in a stage.",
    "training_loss": "Mean training loss between the last two validations.",
    "validation_auprc": "Average precision at the last validation.",
}
REPUBLISH_INTERVAL_SECONDS = 1

# Values by (stage, gauge name).
type GaugeValues = dict[tuple[str, str], float]


class GaugePublisher:
    """A context manager that publishes the gauges of one job.

    Ray drops a gauge's value soon after it is set, so a background thread republishes the latest
    values every `REPUBLISH_INTERVAL_SECONDS`.
    """

    def __init__(self, job_name: str) -> None:
        self.job_name = job_name
        self.latest_values: GaugeValues = {}
        self.gauges = {
            name: Gauge(f"tfscale_{name}", description, tag_keys=("job_name", "stage"))
            for name, description in GAUGE_DESCRIPTIONS.items()
        }
        self.stop_event = Event()
        self.thread = Thread(target=self._republish_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        self.thread.start()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop_event.set()
        self.thread.join()

    def publish_metrics(self, stage: str, **values: float) -> None:
        """Set gauges for `stage`. Each keyword must be a key of `GAUGE_DESCRIPTIONS`."""
        new_values = {(stage, name): value for name, value in values.items()}
        self.latest_values.update(new_values)
        self._set_gauges(new_values)

    def _republish_until_stopped(self) -> None:
        while not self.stop_event.wait(REPUBLISH_INTERVAL_SECONDS):
            self._set_gauges(self.latest_values.copy())

    def _set_gauges(self, values: GaugeValues) -> None:
        for (stage, name), value in values.items():
            self.gauges[name].set(value, {"job_name": self.job_name, "stage": stage})
