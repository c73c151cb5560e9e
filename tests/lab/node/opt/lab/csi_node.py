"""The node half of the lab's CSI drivers. A volume is a directory under /disks, or a loop device on a file there.

  lab.csi            attaches and stages
  no-attach.lab.csi  stages only; also serves inline volumes, named by their attribute `name`
  no-stage.lab.csi   attaches only

Every call is appended to /disks/.log. Faults, by creating a file:
  /disks/.stuck-VOLUME   unstaging fails until the file is removed
  /disks/.slow-VOLUME    unstaging goes on for that many seconds after the unmount, as an iSCSI logout does
  /disks/.busy-VOLUME    unpublishing takes that many seconds before the unmount
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc  # type: ignore[import-untyped, import-not-found, unused-ignore]

NODE = sys.argv[1]
DISKS = Path("/disks")
SOCKETS = Path("/run/lab-csi")
INLINE_NAMES = Path("/var/lib/lab-csi")
LOSETUP = "/usr/local/sbin/losetup"
DRIVERS = ("lab.csi", "no-attach.lab.csi", "no-stage.lab.csi")


def field(number: int, value: str | bytes) -> bytes:
    """One short length-delimited protobuf field."""
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data)]) + data


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


class Message:
    """The length-delimited fields of a protobuf message, by number."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            key, at = varint(data, at)
            size, at = varint(data, at)
            if key & 7 == 2:
                self.fields.setdefault(key >> 3, []).append(data[at : at + size])
                at += size

    def text(self, number: int) -> str:
        return self.fields.get(number, [b""])[0].decode()

    def map(self, number: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in map(Message, self.fields.get(number, []))}

    def asks_for_block(self, capability: int) -> bool:
        return 1 in Message(self.fields[capability][0]).fields


def log(event: str, volume: str) -> None:
    with open(DISKS / ".log", "a") as file:
        file.write(f"{time.time():.6f} {NODE} {event} {volume}\n")


def pause(fault: str, volume: str) -> None:
    if (seconds := DISKS / f".{fault}-{volume}").exists():
        time.sleep(float(seconds.read_text()))


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def mounted(path: str) -> bool:
    listed = os.path.realpath(path).replace(" ", r"\040")
    return f" {listed} " in Path("/proc/self/mountinfo").read_text()


def bind(source: str | Path, target: str) -> None:
    if not mounted(target):
        run("/bin/mount", "--bind", source, target)


def unbind(target: str) -> None:
    if mounted(target):
        run("/bin/umount", target)


def directory(path: str | Path) -> str:
    os.makedirs(path, exist_ok=True)
    return str(path)


def loop_device(volume: str) -> str:
    return run(LOSETUP, "--noheadings", "--output=NAME", "--associated", DISKS / f"{volume}.img")


def stage(request: Message) -> bytes:
    volume = request.text(1)
    if not request.asks_for_block(4):
        bind(directory(DISKS / volume), directory(request.text(3)))
    elif not loop_device(volume):
        with open(DISKS / f"{volume}.img", "ab") as image:
            image.truncate(1 << 20)
        run(LOSETUP, "--find", image.name)
    log("staged", volume)
    return b""


def unstage(request: Message) -> bytes:
    volume = request.text(1)
    if (DISKS / f".stuck-{volume}").exists():
        raise OSError("device is busy")
    unbind(request.text(2))
    if (DISKS / f"{volume}.img").exists() and (device := loop_device(volume)):
        run(LOSETUP, "--detach", device)
    pause("slow", volume)
    log("unstaged", volume)
    return b""


def publish(request: Message) -> bytes:
    volume, staging, target = request.text(1), request.text(3), request.text(4)
    if name := request.map(8).get("name"):
        # The kubelet makes up an inline volume's ID, and unpublishes by that alone.
        Path(directory(INLINE_NAMES), volume).write_text(name)
        volume = name
    if request.asks_for_block(5):
        Path(target).touch()
        bind(loop_device(volume), target)
    else:
        bind(staging or directory(DISKS / volume), directory(target))
    log("published", volume)
    return b""


def unpublish(request: Message) -> bytes:
    volume, target = request.text(1), request.text(2)
    if (INLINE_NAMES / volume).exists():
        volume = (INLINE_NAMES / volume).read_text()
    pause("busy", volume)
    unbind(target)
    # Logged before the path goes, so that the log is never behind what the disk shows.
    log("unpublished", volume)
    if os.path.isdir(target):
        os.rmdir(target)
    else:
        Path(target).unlink(missing_ok=True)
    return b""


class Driver(grpc.GenericRpcHandler):  # type: ignore[misc, unused-ignore]
    def __init__(self, name: str) -> None:
        stages = b"" if name.startswith("no-stage") else field(1, field(1, b"\x08\x01"))  # STAGE_UNSTAGE_VOLUME
        info = field(1, "CSIPlugin") + field(2, name) + field(3, f"{SOCKETS}/{name}") + field(4, "1.0.0")
        self.calls: dict[str, Callable[[Message], bytes]] = {
            "GetInfo": lambda _: info,
            "NotifyRegistrationStatus": lambda _: b"",
            "NodeGetInfo": lambda _: field(1, NODE),
            "NodeGetCapabilities": lambda _: stages,
            "NodeStageVolume": stage,
            "NodeUnstageVolume": unstage,
            "NodePublishVolume": publish,
            "NodeUnpublishVolume": unpublish,
        }

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler | None:
        if call := self.calls.get(details.method.rsplit("/", 1)[1]):
            return grpc.unary_unary_rpc_method_handler(lambda request, _: call(Message(request)))
        return None


def serve(name: str) -> grpc.Server:
    server = grpc.server(ThreadPoolExecutor(64), [Driver(name)])
    for socket in (Path(directory(SOCKETS), name), Path(f"{name}.sock")):
        socket.unlink(missing_ok=True)
        server.add_insecure_port(f"unix:{socket}")
    server.start()
    return server


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    # A relative address, since the kubelet's root may hold characters that a gRPC address can't.
    os.chdir("/run/kubelet-root/plugins_registry")
    for server in [serve(name) for name in DRIVERS]:
        server.wait_for_termination()


if __name__ == "__main__":
    main()
