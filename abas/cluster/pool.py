"""A pool of Ray actors that grows and shrinks with the cluster, and survives losing any of them."""

import os
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from abas import cache
from abas.cluster.actors import Depot, Worker
from abas.errors import InputError, RunError
from abas.records import Delivery, Order
from abas.settings import Settings, seconds

ATTEMPTS = 3
SURVEY_SECONDS = 1.0
MEMORY_PER_WORKER = {"none": 2 * 2**30, "last": 2 * 2**30, "all": 5 * 2**30}
OUT_OF_MEMORY = ("OutOfMemory", "MemoryError", "can't allocate memory")


@dataclass
class _Ticket:
    order: Order
    failed_on: list["_Slot"] = field(default_factory=list)


@dataclass(eq=False)
class _Slot:
    actor: Any
    pulse: Any
    """The unanswered question whether the actor is alive. The first answer means it is ready."""
    ready: bool = False
    ticket: _Ticket | None = None
    result: Any = None
    beats: object = None
    moved: float = 0.0


class RayPool:
    def __init__(self, settings: Settings, say: Callable[[str], None]) -> None:
        self._settings, self._say = settings, say
        self._stall_limit = seconds(settings.stall_limit)
        self._slots: list[_Slot] = []
        self._queue: deque[_Ticket] = deque()
        self._surveyed, self._stillborn = 0.0, 0
        self._elastic = bool(settings.address and os.environ.get("ABAS_AUTOSCALING"))
        self._await_first_node()
        self.gpus = self._gpus_per_trial()
        self._most = settings.workers or settings.trials + 1
        self._threads = 1
        self._depot = None
        if settings.address:
            here = NodeAffinitySchedulingStrategy(
                ray.get_runtime_context().get_node_id(), soft=False
            )
            depot = ray.remote(Depot).options(
                num_cpus=0, scheduling_strategy=here, max_restarts=-1, max_task_retries=ATTEMPTS
            )
            self._depot = depot.remote(str(cache.root()))
        else:
            self._fit_this_machine()
        if not (self._capacity() or self._elastic):
            where = "no node of the cluster has one" if settings.address else "there is none"
            raise InputError(f"--gpus-per-trial {self.gpus:g} needs a GPU, and {where}")
        self._survey()

    def free(self) -> int:
        return max(
            sum(slot.ready and not slot.ticket for slot in self._slots) - len(self._queue), 0
        )

    def submit(self, order: Order) -> None:
        self._queue.append(_Ticket(order))
        self._dispatch()

    def wait(self, timeout: float) -> list[Delivery]:
        awaited = {slot.result if slot.ready else slot.pulse: slot for slot in self._slots}
        awaited.pop(None, None)
        deliveries = []
        if awaited:
            ray.wait(list(awaited), timeout=timeout)
            for reference in ray.wait(list(awaited), num_returns=len(awaited), timeout=0)[0]:
                slot = awaited[reference]
                deliveries += self._collect(slot) if slot.ready else self._listen(slot)
        else:
            time.sleep(timeout)
        if time.monotonic() - self._surveyed > SURVEY_SECONDS:
            deliveries += self._survey()
        self._dispatch()
        return deliveries

    def close(self) -> None:
        for slot in self._slots:
            ray.kill(slot.actor)

    def _gpus_per_trial(self) -> float:
        if self._settings.gpus_per_trial is not None:
            return self._settings.gpus_per_trial
        if not ray.cluster_resources().get("GPU"):
            return 0
        return 0.25 if self._settings.finetune == "none" else 1

    def _fit_this_machine(self) -> None:
        """Share the cores among as many workers as are asked for, or as memory holds."""
        from ray._common.utils import get_system_memory

        room = int(get_system_memory() // MEMORY_PER_WORKER[self._settings.finetune])
        self._most = max(min(self._settings.workers or room, self._most, self._capacity()), 1)
        self._threads = max(int(ray.cluster_resources()["CPU"]) // self._most, 1)

    def _capacity(self) -> int:
        """How many workers the live nodes can hold."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        by_cpu = [int(node.get("CPU", 0)) for node in nodes]
        if not self.gpus:
            return sum(by_cpu)
        by_gpu = [int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-6) for node in nodes]
        return sum(map(min, by_cpu, by_gpu))

    def _await_first_node(self) -> None:
        """Whether trials get GPUs depends on the nodes, so there has to be one."""
        limit, began = self._settings.time_limit, time.monotonic()
        if ray.cluster_resources().get("CPU"):
            return
        if self._elastic:
            self._say("Asking the autoscaler for worker nodes")
            return
        self._say(f"Waiting for a worker node: run `abas cluster join {self._settings.address}`")
        while not ray.cluster_resources().get("CPU"):
            if limit and time.monotonic() - began > seconds(limit):
                raise RunError(f"no worker node joined within {limit}")
            time.sleep(SURVEY_SECONDS)

    def _survey(self) -> list[Delivery]:
        """Check on the busy workers, and start new ones where there is room."""
        self._surveyed = time.monotonic()
        deliveries = []
        for slot in [slot for slot in self._slots if slot.ticket]:
            if slot.pulse is None:
                slot.pulse = slot.actor.pulse.remote()
            elif ray.wait([slot.pulse], timeout=0)[0]:
                deliveries += self._listen(slot)
            if slot.ticket and time.monotonic() - slot.moved > self._stall_limit:
                deliveries += self._lose(slot, f"no progress for {self._settings.stall_limit}")
        # An actor that has no room yet is the demand that an autoscaler answers with a node.
        wanted = self._most if self._elastic else min(self._most, self._capacity())
        while len(self._slots) < wanted:
            worker = ray.remote(concurrency_groups={"health": 1})(Worker)  # type: ignore[call-overload]
            actor = worker.options(num_cpus=self._threads, num_gpus=self.gpus).remote(
                self._threads, self._depot, self._settings.finetune == "none"
            )
            self._slots.append(_Slot(actor, actor.pulse.remote()))
        return deliveries

    def _dispatch(self) -> None:
        for ticket in list(self._queue):
            ready = [slot for slot in self._slots if slot.ready]
            untried = [slot for slot in ready if slot not in ticket.failed_on] or ready
            if slot := next((slot for slot in untried if not slot.ticket), None):
                self._queue.remove(ticket)
                order, slot.ticket, slot.moved = ticket.order, ticket, time.monotonic()
                slot.result = slot.actor.run.remote(order.key, order.work, order.needs)

    def _listen(self, slot: _Slot) -> list[Delivery]:
        try:
            beats = ray.get(slot.pulse)
        except RayError as error:
            self._stillborn += not slot.ready
            if self._stillborn > ATTEMPTS * len(self._slots):
                raise RunError(f"workers cannot start: {error}") from None
            return self._lose(slot, _cause(error))
        if beats != slot.beats:
            slot.beats, slot.moved = beats, time.monotonic()
        slot.ready, slot.pulse, self._stillborn = True, None, 0
        return []

    def _collect(self, slot: _Slot) -> list[Delivery]:
        try:
            delivery: Delivery = ray.get(slot.result)
        except RayError as error:
            return self._lose(slot, _cause(error))
        if delivery.error:
            return self._retry(slot, delivery.error)
        slot.ticket = slot.result = None
        return [delivery]

    def _lose(self, slot: _Slot, cause: str) -> list[Delivery]:
        ray.kill(slot.actor)
        self._slots.remove(slot)
        return self._retry(slot, cause)

    def _retry(self, slot: _Slot, cause: str) -> list[Delivery]:
        ticket, slot.ticket, slot.result = slot.ticket, None, None
        if ticket is None:
            return []
        ticket.failed_on.append(slot)
        if len(ticket.failed_on) >= ATTEMPTS or any(sign in cause for sign in OUT_OF_MEMORY):
            return [Delivery(ticket.order.key, error=cause)]
        self._say(f"Job {ticket.order.key} failed ({cause}); trying it again")
        self._queue.appendleft(ticket)
        return []


def _cause(error: RayError) -> str:
    """Ray's own messages name the actor, so no two are alike."""
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {str(error).strip().splitlines()[-1]}"
    return f"the worker was lost ({type(error).__name__})"
