"""The number of usable CPU cores, and thread limits."""

from contextlib import AbstractContextManager
from functools import cache

from joblib import cpu_count
from threadpoolctl import threadpool_limits


@cache
def get_core_count() -> int:
    """Count physical cores within the container's CPU quota, which library defaults ignore."""
    core_count: int = cpu_count(only_physical_cores=True)
    return core_count


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread for the process, until the returned context manager exits.

    NumPy's matrix products are small here, and idle BLAS threads busy-wait and compete with the
    encoder threads.
    """
    limiter: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limiter
