"""Run the `ray` command so that several nodes can share one machine's loopback interface.

RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 keeps Ray on loopback, but also makes `ray start` refuse to
join a head. This script disables only that check. Every Ray process still inherits the variable.
"""

from types import SimpleNamespace

from ray.scripts import scripts

constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
scripts.ray_constants = SimpleNamespace(**constants)
scripts.main()
