"""Ray's private names."""

from functools import partial

from kernellab._libraries import Library, Name

_name = partial(Name, Library("Ray", "ray", "2.61"))

is_cluster_enabled = _name("ray._private.ray_constants:ENABLE_RAY_CLUSTER")
start_api_server = _name("ray._private.node:Node.start_api_server")
print_logs = _name("ray._private.worker:print_to_stdstream")
