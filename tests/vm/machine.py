"""A virtual machine with real systemd and no network."""

import base64
import os
import socket
import subprocess
import textwrap

from tests.vm.image import ARCHITECTURE, base_image, make_disk

_QEMU, _EMULATED_CPU, _CONSOLE = {
    "arm64": (["qemu-system-aarch64", "-machine", "virt"], "cortex-a72", "ttyAMA0"),
    "amd64": (["qemu-system-x86_64", "-machine", "q35"], "max", "ttyS0"),
}[ARCHITECTURE]
QEMU = _QEMU[0]


class Machine:
    """It has a disk of its own in `folder`, which lasts from one boot to the next."""

    def __init__(self, folder, shared):
        """The guest sees the files in `shared`, as they are now, in /mnt."""
        self.folder = folder
        self.console = folder / "console.log"
        self._image = base_image()
        self._qemu = None
        subprocess.run(["cp", "--sparse=always", self._image / "disk", folder / "disk"], check=True)
        make_disk(folder / "shared.disk", shared, "512M")

    def boot(self):
        ours, theirs = socket.socketpair()
        fast = os.access("/dev/kvm", os.W_OK)
        options = {
            "-accel": "kvm" if fast else "tcg",
            "-cpu": "host" if fast else _EMULATED_CPU,
            "-m": "1536",
            "-nic": "none",
            "-display": "none",
            "-kernel": self._image / "kernel",
            "-initrd": self._image / "initrd",
            "-append": f"root=/dev/vda rw quiet console={_CONSOLE} systemd.default_timeout_start_sec=300",
            "-serial": f"file:{self.console}",
            "-chardev": f"socket,id=host,fd={theirs.fileno()}",
        }
        command = [*_QEMU, "-nodefaults", "-no-reboot", *(word for pair in options.items() for word in pair)]
        for name in ("disk", "shared.disk"):
            command += ["-drive", f"file={self.folder / name},format=raw,if=none,id={name}"]
            command += ["-device", f"virtio-blk-pci,drive={name}"]
        for device in ("virtio-rng-pci", "virtio-serial-pci", "virtserialport,chardev=host,name=host"):
            command += ["-device", device]
        with theirs:
            self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        self._socket, self._port = ours, ours.makefile("rb")
        assert self._receive(600) == b"ready"
        self.run("mount -o ro /dev/vdb /mnt")
        return self

    def attempt(self, script, seconds=600):
        """Runs a bash script as root, which stops at its first failure. Gives its exit code and output."""
        self._send(script)
        code, _, output = self._receive(seconds).partition(b" ")
        return int(code), base64.b64decode(output).decode(errors="replace").strip()

    def run(self, script, seconds=600):
        """The output of a script that must succeed."""
        code, output = self.attempt(script, seconds)
        assert code == 0, f"{script}\nexited with {code}:\n{output}"
        return output

    def until(self, condition, seconds=300):
        """Waits for a shell command to succeed, and gives its output."""
        return self.run(
            f"until {{ {condition}; }} >/run/condition 2>&1; do\n"
            f"  [ $SECONDS -lt {seconds} ] || {{ cat /run/condition; exit 1; }}; sleep 0.5\n"
            "done; cat /run/condition",
            seconds + 120,
        )

    def write(self, path, text):
        self.run(f"base64 -d >{path} <<<{base64.b64encode(textwrap.dedent(text).encode()).decode()}")

    def shut_down(self):
        self._send("systemctl poweroff")
        self._qemu.wait(600)
        self.cut_power()

    def cut_power(self):
        """Kills qemu, so that the guest loses whatever it had not yet written to its disk."""
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._port.close()
            self._socket.close()
            self._qemu = None

    def _send(self, script):
        self._socket.sendall(base64.b64encode(textwrap.dedent(script).encode()) + b"\n")

    def _receive(self, seconds):
        self._socket.settimeout(seconds)
        line = self._port.readline()
        assert line, f"qemu ended:\n{self.console.read_text(errors='replace')[-3000:]}"
        return line.rstrip(b"\n")
