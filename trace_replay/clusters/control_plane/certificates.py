"""A throwaway certificate for servers on loopback."""

import ipaddress
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509

from scheduler.kube.certificate import self_signed


@dataclass(frozen=True)
class KeyPair:
    certificate: Path  # self-signed, so it is its own authority
    key: Path


def loopback_key_pair(directory: Path, name: str, *more_addresses: str) -> KeyPair:
    addresses = [x509.IPAddress(ipaddress.ip_address(address)) for address in {"127.0.0.1", *more_addresses}]
    key, certificate = self_signed(name, [x509.DNSName("localhost"), *addresses])
    pair = KeyPair(directory / f"{name}.crt", directory / f"{name}.key")
    pair.certificate.write_bytes(certificate)
    pair.key.write_bytes(key)
    return pair
