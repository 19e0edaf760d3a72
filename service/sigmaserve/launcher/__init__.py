"""The supervisor and the worker process of `sigmaserve serve`."""
