"""Two network namespaces, the NAS's and the host's, with a cable between them.

    guest's card -- tap -- bridge or NAT, on the host -- cable -- server or relay, on the NAS

Neither has a route to anywhere else, and the machine's own network is left as it is.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from .catalog import ROUTES, VIRTIO, Kind, Route
from .processes import Process, Word, need, run

LAN = "192.0.2"
SERVER = f"{LAN}.1"


@dataclass
class Namespace:
    file: str

    @property
    def enter(self) -> list[Word]:
        """The words that run a command in it."""
        return ["nsenter", f"--net={self.file}"]

    def ip(self, *commands: str) -> None:
        run("ip", [*self.enter, "ip", "-batch", "-"], given="\n".join(commands))


@contextmanager
def namespace() -> Iterator[Namespace]:
    with Process("unshare", ["unshare", "--net", "sh", "-c", "echo && exec cat"]) as holder:
        holder.read_line()
        made = Namespace(f"/proc/{holder.child.pid}/ns/net")
        made.ip("link set lo up")
        yield made


@dataclass(frozen=True)
class Card:
    model: str
    number: int
    bridged: bool = False

    @property
    def tap(self) -> str:
        return f"tap{self.number}"

    @property
    def mac(self) -> str:
        return f"52:54:00:00:00:{self.number:02x}"

    @property
    def address(self) -> str:
        return f"{LAN}.{10 + self.number}" if self.bridged else f"10.1.{self.number}.2"

    @property
    def gateway(self) -> str:
        """The host, as the guest sees it."""
        return f"{LAN}.2" if self.bridged else f"10.1.{self.number}.1"


CONTROL_CARD = Card(VIRTIO, 0)  # carries fio's jobs and results


def card_of(route: Route) -> Card:
    number = 1 + list(ROUTES).index(route.name)
    return Card(route.variant, number, bridged=route.kind is Kind.NFS and not route.nat)


class Wiring:
    def __init__(self, nas: Namespace, host: Namespace) -> None:
        self.nas, self.host = nas, host
        self.plugged: set[Card] = set()
        self.addresses = 0
        self.translates = False
        nas.ip(
            f"link add name cable type veth peer name cable netns {host.file}",
            f"address add {SERVER}/24 dev cable",
            "link set cable up",
        )
        # Without an address of its own, a bridge would change to each new tap's.
        host.ip(
            "link add name lan address 02:00:00:00:00:02 type bridge",
            "link set cable master lan up",
            f"address add {LAN}.2/24 dev lan",
            "link set lan up",
        )

    def new_nas_address(self) -> str:
        address = f"{LAN}.{100 + self.addresses % 150}"
        self.addresses += 1
        self.nas.ip(f"address replace {address}/24 dev cable")
        return address

    def plug(self, card: Card) -> None:
        if card not in self.plugged:
            join = f"address add {card.gateway}/24 dev {card.tap}"
            if card.bridged:
                join = f"link set {card.tap} master lan"
            self.host.ip(f"tuntap add {card.tap} mode tap", join, f"link set {card.tap} up")
            self.plugged.add(card)

    def start_nat(self) -> None:
        if not self.translates:
            need("nft", "nftables")
            rules = """table ip nat { chain out {
                type nat hook postrouting priority 100; ip saddr 10.1.0.0/16 oif lan masquerade;
            }; }"""
            script = "echo 1 >/proc/sys/net/ipv4/ip_forward && exec nft -f -"
            run("nft", [*self.host.enter, "sh", "-c", script], given=rules)
            self.translates = True


@contextmanager
def wired() -> Iterator[Wiring]:
    need("ip", "iproute2")
    with namespace() as nas, namespace() as host:
        yield Wiring(nas, host)
