"""A pool whose one worker is this process. It needs no Ray."""

from collections.abc import Callable
from typing import Any

from abas.errors import first_line
from abas.records import Delivery, Order


def attempt(key: str, work: Callable[[], Any]) -> Delivery:
    try:
        return Delivery(key, work())
    except Exception as error:
        return Delivery(key, error=f"{type(error).__name__}: {first_line(error)}")


class LocalPool:
    def __init__(self) -> None:
        self._orders: list[Order] = []

    def free(self) -> int:
        return 1 - len(self._orders)

    def submit(self, order: Order) -> None:
        self._orders.append(order)

    def wait(self, timeout: float) -> list[Delivery]:
        orders, self._orders = self._orders, []
        return [attempt(order.key, order.work) for order in orders]
