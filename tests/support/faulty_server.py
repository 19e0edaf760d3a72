"""Runs the command line with faults that a request's text triggers. Run this file as a script."""

import ctypes
import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from sigmafuse.backends.onnx_runtime import _Session
from sigmafuse.modalities.registry import MODALITIES
from sigmaserve.cli import main

original_decode = MODALITIES["text"].decoder
original_run_graph = _Session.__call__
active_faults = set()


def decode_with_faults(raw, limits):
    fault, _, argument = raw.partition(" ")
    if fault == "wait":  # blocks until the file named by `argument` exists
        while not Path(argument).exists():
            time.sleep(0.01)
    elif fault == "crash":
        os.kill(os.getpid(), 9)
    elif fault == "freeze":  # blocks every thread, because this call holds the GIL
        ctypes.PyDLL(None).sleep(600)
    elif fault == "raise":
        raise ValueError(argument)
    elif fault == "nan":
        active_faults.add(fault)
    return original_decode(raw, limits)


def run_graph_with_faults(self, inputs):
    """An engine process decodes no text, so files in its working directory trigger its faults."""
    outputs = original_run_graph(self, inputs)
    while Path("wait").exists():
        Path("waiting").touch()
        time.sleep(0.01)
    if "nan" in active_faults or Path("nan").exists():
        return {name: output * np.nan for name, output in outputs.items()}
    return outputs


MODALITIES["text"] = replace(MODALITIES["text"], decoder=decode_with_faults)
_Session.__call__ = run_graph_with_faults
if __name__ == "__main__":  # a spawned worker imports this file again, which applies the faults
    main()
