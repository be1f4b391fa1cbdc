"""Builds the disk that every VM starts from: Debian with systemd, and this Python. It is built once."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rouse-vm"
ARCHITECTURE = {"aarch64": "arm64", "x86_64": "amd64"}[platform.machine()]

_PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,sudo,procps,"
    f"bubblewrap,git,curl,jq,ca-certificates,linux-image-cloud-{ARCHITECTURE}"
)
# The guest's end of the serial port. A line in is a script, and a line out is its exit code and output.
_LISTENER = """#!/bin/bash
exec 3<>/dev/virtio-ports/host
echo ready >&3
while read -r script <&3; do
  base64 -d <<<"$script" >/run/script
  bash -eo pipefail /run/script </dev/null >/run/output 2>&1 3>&-
  echo "$? $(base64 -w0 /run/output)" >&3
  rm /run/script /run/output
done
"""
_UNIT = r"""[Unit]
Requires=dev-virtio\x2dports-host.device
After=dev-virtio\x2dports-host.device systemd-user-sessions.service

[Service]
ExecStart=/usr/local/sbin/listener
Environment=HOME=/root LANG=C.UTF-8
WorkingDirectory=/root
"""
_MASKED = "serial-getty@ getty@ getty-static e2scrub_reap systemd-pstore"


def base_image():
    """A folder with `disk`, `kernel` and `initrd`."""
    recipe = hashlib.sha256(Path(__file__).read_bytes() + sys.version.encode()).hexdigest()[:12]
    if not (folder := CACHE / recipe).exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _build(Path(scratch, "root"), built := Path(scratch, "built"))
            built.rename(folder)
    return folder


def make_disk(disk, folder, size):
    subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", folder, disk, size], check=True, capture_output=True)


def _build(root, built):
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    subprocess.run(
        ["mmdebstrap", "--quiet", "--variant=minbase", f"--include={_PACKAGES}", release, root], check=True
    )
    prefix = Path(sys.base_prefix).resolve()
    assert prefix != Path("/usr"), "The guest gets a copy of this Python: use one with a folder of its own."
    shutil.copytree(
        prefix, root / prefix.relative_to("/"), symlinks=True, ignore=shutil.ignore_patterns("site-packages")
    )
    python = Path(sys.executable).resolve()
    for name in ("python3", f"python3.{sys.version_info.minor}"):
        (root / "usr/local/bin" / name).symlink_to(python)
    # Compiling the standard library takes minutes under emulation.
    subprocess.run(
        ["chroot", root, python, "-m", "compileall", "-qq", "-x", "/test/", prefix / "lib"], check=False
    )

    (root / "usr/local/sbin/listener").write_text(_LISTENER)
    (root / "usr/local/sbin/listener").chmod(0o755)
    units = root / "etc/systemd/system"
    (units / "listener.service").write_text(_UNIT)
    (units / "multi-user.target.wants/listener.service").symlink_to("../listener.service")
    for name in _MASKED.split():
        (units / f"{name}.service").symlink_to(os.devnull)
    with (root / "etc/systemd/system.conf").open("a") as settings:
        settings.write("DefaultDeviceTimeoutSec=600\n")  # on a busy host, udev takes longer than 90 s
    (root / "etc/hostname").write_text("guest\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost guest\n")

    built.mkdir()
    shutil.copy(next(root.glob("boot/vmlinuz-*")), built / "kernel")
    shutil.copy(next(root.glob("boot/initrd.img-*")), built / "initrd")
    make_disk(built / "disk", root, "4G")
