"""Run tasks and training on Ray. This is the only layer that imports Ray.

Recovery from a lost worker is implemented in these places:

- Preprocessing and prediction: `ray_data.configure_retries`. Ray Data reruns the lost tasks.
- Training: `train_worker.build_failure_config` makes Ray Train restart the workers, and
  `train_worker.resume_from_checkpoint` restores their state.
- `worker_errors.is_transient_error` decides which exceptions justify such a restart.
"""
