"""The measurements that the manual reports. Run each with `python -m benchmarks.NAME`."""
