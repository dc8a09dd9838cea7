"""Runs the programs that print their figures as JSON."""

import json
import os
import subprocess
from typing import Any


def json_of(*command: str, timeout: float, **variables: str) -> Any:
    environment = os.environ | variables
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=timeout)
    return json.loads(done.stdout)
