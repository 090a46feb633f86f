"""One fault run: publish, inject faults, let the workers catch up, and check the result."""

import logging
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from confluent_kafka import KafkaException

from hardwon.load.chaos import network
from hardwon.load.chaos.checker import Discrepancy, Expected, check
from hardwon.load.chaos.deployment import Deployment
from hardwon.load.chaos.faults.injector import Injector, plan
from hardwon.load.chaos.flow import Flow
from hardwon.load.chaos.kinds import CLUSTER_FAULTS, LINK_FAULTS, PROCESS_FAULTS
from hardwon.load.chaos.operator_actions import Operator
from hardwon.load.chaos.traffic import Traffic
from hardwon.load.chaos.workers import REPLICAS
from hardwon.load.testbed import Testbed
from hardwon.ops.store import open_projection
from hardwon.schemas.errors import UnavailableError
from hardwon.streams.kafka.roles.drain import drain

_MAX_THREADS = 32

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Options:
    faults: int
    brokers: int
    seed: int
    rate: int
    only: list[str]
    without: list[str]
    at_once: int
    logs: Path | None


@dataclass(frozen=True)
class Report:
    faults: Counter[str]
    left_out: list[str]
    handovers: int
    acknowledged: int
    erasures: int
    reviews: int
    ray_nodes: int
    """How many Ray nodes ran jobs."""
    recoveries: list[float]
    """For each wave of faults, the seconds from its end until lessons flowed again."""
    discrepancies: list[Discrepancy]

    def total(self, kind: str) -> int:
        return sum(found.amount for found in self.discrepancies if found.kind == kind)

    @property
    def recovery_seconds(self) -> dict[str, float]:
        times = self.recoveries
        return {"median": round(median(times), 1), "worst": round(max(times), 1)} if times else {}


def run_faults(testbed: Testbed, options: Options, left_out: list[str]) -> Report:
    """Leave out no kind only in a process that `network.ISOLATE` has started."""
    _logger.info("starting Kafka, two Ray nodes and %d workers", sum(REPLICAS.values()))
    kinds = [k for k in PROCESS_FAULTS + CLUSTER_FAULTS + LINK_FAULTS if k not in left_out]
    with ExitStack() as resources:
        links = None if left_out else network.Network(resources)
        deployment = Deployment(testbed, resources, links, options.brokers, options.without)
        pool = resources.enter_context(ThreadPoolExecutor(_MAX_THREADS))
        traffic = Traffic(deployment, options.seed)
        operator = Operator(deployment, traffic, options.seed)
        for event in (traffic.stop, operator.stop, deployment.aborted):
            resources.callback(event.set)
        flow, publishing = Flow(deployment, traffic.sent_at), pool.submit(traffic.run, options.rate)
        watching = pool.submit(flow.watch)

        def recovery_after(ended_at: float) -> float:
            def seconds() -> float | None:
                for thread in filter(Future.done, (publishing, watching)):
                    thread.result()
                return flow.seconds_since(ended_at)

            return deployment.wait_until(seconds, "lessons to flow")

        recovery_after(0)
        operating = [pool.submit(operator.erase_customers), pool.submit(operator.review_lessons)]
        injector, recoveries = Injector(deployment, pool, options.seed), []
        waves = plan(options.only or kinds, options.faults, options.at_once, options.seed)
        for wave in waves:  # A wave that met a stalled pipeline would test next to nothing.
            recoveries.append(recovery_after(injector.inject(wave)))
            _logger.info("lessons flow again, %.0f s after the last fault ended", recoveries[-1])
        operator.stop.set()
        for thread in operating:
            deployment.result_of(thread, "the last erasure and review")
        traffic.stop.set()
        deployment.result_of(publishing, "Kafka to acknowledge every episode")
        _logger.info("waiting for the workers to catch up")
        deployment.result_of(pool.submit(_catch_up, deployment, options), "the workers to catch up")
        acknowledged = traffic.acknowledged
        return Report(
            faults=Counter(kind for wave in waves for kind in wave),
            left_out=left_out,
            handovers=injector.handovers,
            acknowledged=sum(map(len, acknowledged.episodes.values())),
            erasures=len(operator.erased),
            reviews=len(operator.reviews),
            ray_nodes=deployment.workers.ray_nodes_used(),
            recoveries=recoveries,
            discrepancies=check(
                deployment.site, Expected(acknowledged, operator.erased, operator.reviews)
            ),
        )


def _catch_up(deployment: Deployment, options: Options) -> None:
    site, stop = deployment.site, deployment.aborted
    while not stop.wait(0.2):
        with suppress(UnavailableError, KafkaException):
            # Without that safeguard, the sink commits no offsets in a collection's own group.
            if "refill" in options.without:
                drain(site.cluster, REPLICAS, None, stop)
            else:
                drain(site.cluster, REPLICAS, open_projection(site.settings), stop)
            return
