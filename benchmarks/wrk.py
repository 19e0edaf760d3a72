"""Generates HTTP load with the program `wrk`, which takes far less CPU than a Python client."""

import json
import re
import subprocess
from collections.abc import Sequence
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from benchmarks.processes import Server

_SCRIPT = """
local bodies, requests, index = {%s}, {}, 0
init = function()
  for body_index, body in ipairs(bodies) do
    requests[body_index] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
request = function()
  index = index %% #requests + 1
  return requests[index]
end
done = function(summary, latency)
  io.write(string.format("Median: %%f\\n", latency:percentile(50) / 1000))
end
"""


class LoadResult(NamedTuple):
    requests_per_second: float
    median_milliseconds: float


def run_load(
    server: Server, route: str, bodies: Sequence[object], connection_count: int, seconds: int
) -> LoadResult:
    """Post `bodies` in turn as JSON. Raise `RuntimeError` unless every request succeeds."""
    with NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(_SCRIPT % ",".join(f"[=[{json.dumps(body)}]=]" for body in bodies))
        script.flush()
        options = [
            "-t1",
            f"-c{connection_count}",
            f"-d{seconds}",
            "--timeout=60",
            "-s",
            script.name,
        ]
        url = f"http://127.0.0.1:{server.port}{route}"
        report = subprocess.check_output(["wrk", *options, url], text=True)
    if "Non-2xx" in report or "Socket errors" in report:
        raise RuntimeError(f"Some requests failed:\n{report}")
    return LoadResult(*map(float, re.findall(r"(?:Requests/sec|Median):\s+(\S+)", report)))
