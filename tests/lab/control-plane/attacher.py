"""The controller half of the lab's CSI drivers: does what external-attacher does for a cloud disk.

Every attach and detach is appended to disks/.log. Faults, by creating a file:
  disks/.detach-VOLUME    the detach takes that many seconds
  disks/.nodetach-VOLUME  the detach does not finish until the file is removed
"""

import sys
import threading
import time
from pathlib import Path

from api import Api, Json

API = Api(Path(sys.argv[1]))
DISKS = API.run / "disks"
ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def settle(attachment: Json, detach: bool) -> None:
    path = f"{ATTACHMENTS}/{attachment['metadata']['name']}"
    node, volume = attachment["spec"]["nodeName"], attachment["spec"]["source"]["persistentVolumeName"]
    if not detach:
        API.patch(path, {"metadata": {"finalizers": ["lab.csi/attached"]}})
        API.log(node, "attached", volume)
        API.patch(f"{path}/status", {"status": {"attached": True}})
        return
    API.log(node, "detaching", volume)
    if (delay := DISKS / f".detach-{volume}").exists():
        time.sleep(float(delay.read_text()))
    while (DISKS / f".nodetach-{volume}").exists():
        time.sleep(0.1)
    API.log(node, "detached", volume)
    API.patch(path, {"metadata": {"finalizers": None}})


def main() -> None:
    begun: set[tuple[str, bool]] = set()
    for attachment in API.watch(ATTACHMENTS):
        detach = "deletionTimestamp" in attachment["metadata"]
        if (work := (attachment["metadata"]["uid"], detach)) not in begun:
            begun.add(work)
            threading.Thread(target=settle, args=(attachment, detach)).start()


if __name__ == "__main__":
    main()
