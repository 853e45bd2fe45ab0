"""`cpushare serve`: check, listen, and lead whenever it is our turn, until told to stop."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import ssl
import sys
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from allocator.curves import CurveTable
from allocator.errors import UserError
from scheduler.cluster.cluster import Cluster
from scheduler.cluster.quota_guard import QuotaGuard
from scheduler.commands.dry_run import DryRun
from scheduler.config import Config
from scheduler.control import planning
from scheduler.control.controller import Controller
from scheduler.control.pod_writes import Patcher
from scheduler.control.solving import Solving
from scheduler.endpoints import explain as answering
from scheduler.endpoints.callers import Callers
from scheduler.endpoints.enrolling import Enrolling
from scheduler.endpoints.extender import Extender
from scheduler.endpoints.http import Address, json_app, listening, server_tls
from scheduler.endpoints.monitoring import Monitor
from scheduler.endpoints.webhook import Webhook
from scheduler.kube import ApiError, Client, installation
from scheduler.kube.certificate import OwnCertificate
from scheduler.kube.leadership import Election
from scheduler.metrics import Metrics
from scheduler.pods.opt_in import Membership
from scheduler.pods.original import Seal
from scheduler.policy import Policy, Strategy, warming
from scheduler.support import names
from scheduler.support.clock import Clock
from scheduler.support.tasks import Pulse, race

log = logging.getLogger(__name__)

KEY_SECONDS = 2  # between looks at the Secret. A sync that empties it may also be starting new replicas
GIL_SECONDS = 0.0005  # the longest that the solver's thread keeps a request waiting


@dataclass
class Options:
    config: Config
    metrics_address: Address
    extender_address: Address
    webhook_address: Address
    extender_tls: ssl.SSLContext | None = None
    webhook_tls: ssl.SSLContext | None = None  # without it or the next there is no webhook
    webhook_self_signed: bool = False
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    standalone: bool = False
    dry_run: bool = False
    once: bool = False
    only_namespace: str | None = None
    solver: str = "clstm"
    expect_gpu: bool = False
    strategy: Strategy = field(default_factory=Strategy)
    time_scale: float = 1.0
    hostname: str = field(default_factory=socket.gethostname)
    scheduler_name: str = names.SCHEDULER

    def __post_init__(self) -> None:
        if not (self.extender_address.is_loopback or self.extender_tls):
            raise UserError(
                f"whoever reaches the extender can bind pods, so on {self.extender_address} it needs"
                " --extender-cert, --extender-key and --extender-client-ca; or keep it on 127.0.0.1"
            )
        if self.once and not self.dry_run:
            raise UserError("--once goes with --dry-run")
        if self.only_namespace is not None and not self.dry_run:
            raise UserError(
                f"--only-namespace goes with --dry-run. To roll out, label it {names.ENABLED}=true"
            )


def serve(options: Options) -> None:
    sys.setswitchinterval(GIL_SECONDS)
    with suppress(ValueError):  # each member of a gang holds a connection until all can bind
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    uvloop.run(Server(options).run())


class Server:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._metrics = Metrics()
        self._monitor, self._extender = Monitor(self._metrics), Extender()
        self._solving = Solving(options.solver, self._metrics, options.expect_gpu)
        self._stop, self._key_changed = asyncio.Event(), Pulse()

    async def run(self) -> None:
        options = self._options
        async with AsyncExitStack() as stack:
            client = await stack.enter_async_context(
                installation.connect(options.kubeconfig, options.context)
            )
            if not options.once:
                await stack.enter_async_context(
                    listening("metrics server", self._monitor.app(), options.metrics_address)
                )
            kubernetes = await installation.check_version(client)
            log.info(
                "starting",
                extra={"version": version("cpushare"), "kubernetes": kubernetes, "solver": options.solver},
            )
            if options.dry_run:
                await installation.check_read_access(client)
                await installation.check_namespace(client, options.only_namespace)
                await self._get_ready()
                await race(self._rehearse(client), self._stop.wait())
                return
            namespace = await installation.find_namespace(client, options.namespace)
            await installation.check_access(client, namespace)
            seal = Seal(await installation.read_or_make_key(client, namespace))
            self._monitor.key = seal.key
            self._monitor.callers = callers = Callers(client, namespace)
            app = json_app(self._extender.verbs, self._metrics)
            await stack.enter_async_context(
                listening("extender", app, options.extender_address, options.extender_tls)
            )
            guard = QuotaGuard(client, seal, options.scheduler_name)
            election = self._election(client, namespace)
            tls, keeping = options.webhook_tls, []
            if options.webhook_self_signed:
                own = OwnCertificate(client, namespace, Path(stack.enter_context(TemporaryDirectory())))
                await own.take_up()
                await own.inject()  # before we are ready, and so before the first call
                tls, keeping = server_tls(own.file, own.file), [own.keep_trusted]
            if tls:
                membership = Membership.of(options.config, options.scheduler_name, namespace)
                enrolling = Enrolling(
                    client, membership, options.config, partial(self._will_schedule, election)
                )
                webhook = Webhook(
                    options.scheduler_name, options.config.node_pool, seal, guard, enrolling, callers
                )
                app = json_app(webhook.verbs, self._metrics)
                app.middlewares.append(callers.note)
                await stack.enter_async_context(listening("webhook", app, options.webhook_address, tls))
            await self._get_ready()
            await race(
                self._take_turns(client, election, seal),
                guard.run(),
                *(keep() for keep in keeping),
                self._keep_key(client, namespace, seal),
            )

    def _will_schedule(self, election: Election) -> bool:
        """A replica that is stopping may be the last, and no other scheduler starts a pod that we took."""
        return election.someone_leads() and not self._stop.is_set()

    def _warm_up(self) -> None:
        warming.warm_up()
        if (planner := self._options.config.policy.planner) != "none":
            planning.warm_up(planner)
        self._solving.warm_up()  # last, as Numba loads nothing else while it compiles for a GPU
        self._metrics.build.labels(
            version("cpushare"), self._solving.solver.model_id, self._options.solver
        ).set(1)

    async def _get_ready(self) -> None:
        await asyncio.to_thread(self._warm_up)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._stop.set)

    def _cluster(self, seal: Seal, scheduler: str | None, home: str = "") -> Cluster:
        options = self._options
        policy = Policy(options.config.policy, options.strategy, CurveTable())
        clock = Clock(options.time_scale)
        return Cluster(policy, options.config, seal, clock, scheduler, home, options.only_namespace or "")

    async def _rehearse(self, client: Client) -> None:
        self._metrics.dry_run.set(1)
        options = self._options
        only = options.only_namespace
        cluster = self._cluster(Seal(None), options.scheduler_name if only else None)
        await DryRun(
            client,
            cluster,
            options.config.measured_use_seconds,
            self._solving,
            self._monitor,
            only,
        ).run(options.once)

    def _election(self, client: Client, namespace: str) -> Election:
        options = self._options
        contact = answering.contact(options.metrics_address, os.environ.get("POD_NAME"))
        return Election(
            client, namespace, options.hostname, options.extender_address.port, options.standalone, contact
        )

    async def _take_turns(self, client: Client, election: Election, seal: Seal) -> None:
        while not self._stop.is_set():
            try:
                await race(election.get_in_touch(), self._stop.wait())  # a turn lists the whole cluster
                if not self._stop.is_set():
                    await self._take_turn(client, election, seal)
            finally:
                await election.resign()
            gc.collect()  # the last copy, or it would be frozen with the next
        log.info("stopped")

    async def _take_turn(self, client: Client, election: Election, seal: Seal) -> None:
        """Each turn has a new copy of the cluster: a leader's also holds plans, which end with its term."""
        options, stands_by = self._options, not election.leads
        await self._take_up_key(client, election.namespace, seal)
        controller = Controller(
            client,
            Patcher(election.client),
            self._cluster(seal, options.scheduler_name, election.namespace),
            options.config,
            seal,
            self._solving,
            self._metrics,
            options.hostname,
            stands_by,
        )

        async def lead_when_elected() -> None:
            if stands_by:
                # A copy does not outlast an outage, in which etcd may have been restored.
                await race(election.win(self._stand_by), election.lose_touch(), self._stop.wait())
                if self._stop.is_set() or not election.leads:
                    return
                await self._take_up_key(client, election.namespace, seal)
            await self._lead(controller, election)

        await race(controller.follow(), lead_when_elected(), self._key_changed.wait())

    async def _keep_key(self, client: Client, namespace: str, seal: Seal) -> None:
        while True:
            await asyncio.sleep(KEY_SECONDS)
            await self._take_up_key(client, namespace, seal)

    async def _take_up_key(self, client: Client, namespace: str, seal: Seal) -> None:
        """The Secret may have been emptied or changed since we started, and all replicas must use one key."""
        try:
            key = await installation.read_or_make_key(client, namespace, seal.key)
        except (ApiError, UserError) as error:
            log.warning("kept the key that we had", extra={"error": str(error)})
            return
        if key != seal.key:
            seal.change_key(key)
            self._monitor.key = key
            self._key_changed.fire()  # a new turn reads every record, and seals it anew

    def _stand_by(self) -> None:
        if not self._monitor.ready:
            log.info("standing by")
        self._monitor.ready = True

    async def _lead(self, controller: Controller, election: Election) -> None:
        monitor, cluster = self._monitor, controller.cluster

        async def until_stopped() -> None:
            await race(controller.ticked.wait(), self._stop.wait())
            if not self._stop.is_set():
                monitor.ready = True
                log.info(
                    "leading", extra={"nodes": len(cluster.nodes.present), "pods": len(cluster.pods.by_id)}
                )
            await self._stop.wait()
            monitor.ready = False
            await controller.finish()

        election.stays = controller.owes_room
        self._extender.serve_for(controller)
        monitor.controller, monitor.source = controller, (controller.follower, cluster, cluster.policy)
        try:
            await race(controller.lead(), election.keep(), until_stopped())
        finally:
            self._extender.serve_for(None)
            election.stays = lambda: False
            monitor.controller = monitor.source = None
            log.info("no longer leading")
