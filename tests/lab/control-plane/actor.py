"""What the programs that serve one scenario share. Each is started as `PROGRAM CLUSTER-FOLDER NAMESPACE`."""

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from api import Api

API = Api(Path(sys.argv[1]))
NAMESPACE = sys.argv[2]
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def act(work: Callable[[], object], greeting: str) -> None:
    """Prints the greeting, and works until standard input ends."""
    threading.Thread(target=work, daemon=True).start()
    print(greeting, flush=True)
    sys.stdin.read()
    os._exit(0)
