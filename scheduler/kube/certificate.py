"""The webhook's own certificate. A chart that made one could not render the same twice."""

import asyncio
import base64
import logging
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from allocator.errors import UserError
from scheduler.kube import JSON_PATCH, ApiError, Client, Watch, installation
from scheduler.kube.records import Object
from scheduler.support import names

log = logging.getLogger(__name__)

FIELD = "webhook.pem"  # of the seal's Secret: the private key, then the certificate
RETRY_SECONDS = 1.0
_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_MANAGER = "cpushare-certificate"
_NEVER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # how RFC 5280 spells it


def self_signed(name: str, hosts: Iterable[x509.GeneralName]) -> tuple[bytes, bytes]:
    """A private key, and a certificate that is its own authority, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - timedelta(days=1))
        .not_valid_after(_NEVER)
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, plain
    ), certificate.public_bytes(pem)


class OwnCertificate:
    """All replicas serve the one in the Secret, from `file`, and keep the API server trusting it."""

    def __init__(self, client: Client, namespace: str, folder: Path) -> None:
        self._client, self._namespace, self.file = client, namespace, folder / FIELD
        self._pair = b"".join(
            self_signed(names.SCHEDULER, [x509.DNSName(f"{names.SCHEDULER}.{namespace}.svc")])
        )

    async def take_up(self) -> bytes:
        """Serve the Secret's, or put ours there if it has none. Returns the certificate."""
        pair = await installation.read_or_make_key(self._client, self._namespace, self._pair, FIELD)
        try:
            certificate = x509.load_pem_x509_certificate(pair)
        except ValueError:
            raise UserError(
                f"{FIELD} in the Secret {names.SEAL_SECRET} holds no certificate: remove it"
            ) from None
        if pair != self._pair or not self.file.exists():
            self._pair = pair
            self.file.write_bytes(pair)
        return certificate.public_bytes(serialization.Encoding.PEM)

    async def keep_trusted(self) -> None:
        """An install, or a sync that replaces the configuration, leaves it without a caBundle."""
        ours = {"fieldSelector": f"metadata.name={names.SCHEDULER}"}
        async for changes in Watch(self._client, _CONFIGURATIONS, Object, ours, patience=120):
            while changes.updated and not await self.inject():
                await asyncio.sleep(RETRY_SECONDS)

    async def inject(self) -> bool:
        """Returns whether there is no more to do until the configuration changes."""
        path = f"{_CONFIGURATIONS}/{names.SCHEDULER}"
        try:
            bundle = base64.b64encode(await self.take_up()).decode()
            found = await self._client.get(path, dict)
            metadata = found["metadata"]
            if metadata.get("annotations", {}).get(names.INJECT_CA) != "true":
                return True  # an upgrade has chosen another source, while we were still running
            steps = [
                {"op": "add", "path": f"/webhooks/{index}/clientConfig/caBundle", "value": bundle}
                for index, webhook in enumerate(found.get("webhooks", ()))
                if webhook["clientConfig"].get("caBundle") != bundle
            ] or [
                # As the field's owner, we would make a server-side apply of another caBundle fail.
                {"op": "remove", "path": f"/metadata/managedFields/{index}"}
                for index, entry in enumerate(metadata.get("managedFields", ()))
                if entry["manager"] == _MANAGER
            ]
            if steps:
                unchanged = {
                    "op": "replace",
                    "path": "/metadata/resourceVersion",
                    "value": metadata["resourceVersion"],
                }
                await self._client.patch(
                    path, [unchanged, *steps], JSON_PATCH, query={"fieldManager": _MANAGER}
                )
        except (ApiError, UserError) as error:
            if isinstance(error, ApiError) and error.status in (404, 409):
                return error.status == 404
            log.warning("could not set the webhook's caBundle", extra={"error": str(error)})
            return False
        return True
