"""A libvirtd of the test's own."""

import socket
import subprocess
from pathlib import Path
from xml.sax.saxutils import escape

from .programs import PATIENCE, run, wait_until

# The machine's folders are covered in a mount namespace, so none of its files is read or changed.
# Its processes, the guests among them, end with the process namespace.
START = r"""
mount -t tmpfs none /run
mount -t tmpfs none /var
ln -s /run /var/run
mkdir -p /var/log/libvirt upper work
mount -t overlay none -o lowerdir=/etc,upperdir=upper,workdir=work /etc
mkdir -p /etc/libvirt
mount -t tmpfs none /etc/libvirt
grep -q ^libvirt-qemu: /etc/passwd || echo libvirt-qemu:x:64055:64055::/:/bin/false >>/etc/passwd
grep -q ^libvirt-qemu: /etc/group || echo libvirt-qemu:x:64055: >>/etc/group
mkdir -p log
mount --bind log /var/log/libvirt
[ ! -e /dev/kvm ] || mount --bind /dev/null /dev/kvm
cat >/etc/libvirt/qemu.conf <<END
user = "root"
group = "root"
security_driver = "none"
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
dynamic_ownership = 0
END
cat >/etc/libvirt/libvirtd.conf <<END
unix_sock_dir = "$PWD"
auth_unix_rw = "none"
END
/usr/sbin/libvirtd &
wait
"""

DOMAIN = """
<domain type='qemu'>
  <name>{name}</name>
  <memory unit='MiB'>{memory}</memory>
  <memoryBacking><source type='memfd'/><access mode='shared'/></memoryBacking>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
    {boot}
    <cmdline>console=ttyS0 quiet panic=-1 no_timer_check mitigations=off cryptomgr.notests
      {arguments}</cmdline>
  </os>
  <features><acpi/></features>
  <cpu mode='custom' check='none'>
    <model>Nehalem</model><feature policy='disable' name='cx16'/>
  </cpu>
  <on_reboot>destroy</on_reboot>
  <devices>
    <controller type='usb' model='none'/>
    <memballoon model='none'/>
    <serial type='unix'><source mode='connect' path='{console}'/></serial>
    {devices}
  </devices>
</domain>
"""


class Console:
    def __init__(self, connection: socket.socket):
        self.connection = connection
        self.unread = b""

    def expect(self, text: str, timeout=PATIENCE) -> str:
        """Returns what came before it. `timeout` is for silence."""
        self.connection.settimeout(timeout)
        while text.encode() not in self.unread:
            try:
                more = self.connection.recv(1 << 16)
            except TimeoutError:
                more = b""
            assert more, f"no {text!r} after:\n{self.unread[-6000:].decode(errors='replace')}"
            self.unread += more
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode(errors="replace").replace("\r", "")

    def send(self, line: str):
        self.connection.sendall(f"{line}\n".encode())


class Libvirt:
    def __init__(self, directory: Path, environment: dict[str, str]):
        self.directory = directory
        self.consoles: list[socket.socket] = []
        private = ["unshare", "--mount", "--net", "--pid", "--mount-proc", "--kill-child"]
        with (directory / "libvirtd.log").open("wb") as log:
            self.process = subprocess.Popen(
                [*private, "sh", "-ec", START],
                cwd=directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self):
        path = self.directory / "libvirt-sock"
        wait_until(lambda: path.exists() or self.process.poll() is not None, "libvirtd")
        assert path.exists(), (self.directory / "libvirtd.log").read_text()
        self.virsh("version")

    def virsh(self, *words, **options):
        uri = f"qemu+unix:///system?socket={self.directory}/libvirt-sock"
        return run("virsh", "--connect", uri, *words, **options)

    def start(
        self, name: str, boot: list[Path], arguments: str, devices: str, memory=256, status=0
    ):
        """`boot` is a kernel and perhaps an initramfs. Returns the console, unless it fails."""
        console, description = (self.directory / f"{name}.{kind}" for kind in ("sock", "xml"))
        images = (
            f"<{tag}>{path}</{tag}>" for tag, path in zip(("kernel", "initrd"), boot, strict=False)
        )
        files = {"boot": "".join(images), "console": console}
        text = DOMAIN.format(
            name=name, memory=memory, arguments=escape(arguments), devices=devices, **files
        )
        description.write_text(" ".join(text.split()))
        console.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(console))
            listener.listen()
            self.virsh("create", description, status=status)
            if status:
                return None
            self.consoles.append(listener.accept()[0])
        return Console(self.consoles[-1])

    def log(self) -> str:
        """Of each pvnfsd that it launched."""
        logs = self.directory.glob("log/qemu/*virtiofsd.log")
        return "".join(path.read_text(errors="replace") for path in logs)

    def stop(self):
        self.process.kill()  # unshare passes on only its death
        self.process.wait()
        for console in self.consoles:
            console.close()
