"""The inside of a worker: one JSON request a line in, one JSON answer a line out."""

import importlib
import json
import os
import sys
import traceback
from typing import Any

import torch


def is_gpu_usable() -> bool:
    try:
        torch.cuda.synchronize()
        torch.randn(1, device="cuda")  # This fails after a capture that did.
    except RuntimeError:
        return False
    return True


def answer_to(module_name: str, action: str, row: dict[str, Any], contender: str) -> dict[str, Any]:
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")
    try:
        module = importlib.import_module(f"peers.{module_name}")
        answer: dict[str, Any] = getattr(module, action)(module.Row(**row), contender)
        torch.cuda.synchronize()
    except ImportError as error:
        return {"failure": str(error)}
    except Exception as error:
        traceback.print_exc()
        if isinstance(error, torch.OutOfMemoryError) and action == "warm":
            return {}  # It has the GPU to itself when it is measured.
        return {"failure": f"{type(error).__name__}: {error}".splitlines()[0], "needs_restart": not is_gpu_usable()}
    return answer


def main() -> None:
    # Peers print as they please, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    torch.cuda.set_stream(torch.cuda.Stream())  # The default one cannot be captured.
    for line in sys.stdin:
        answer = answer_to(*json.loads(line))
        if not answer.get("needs_restart"):
            torch.cuda.empty_cache()
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
