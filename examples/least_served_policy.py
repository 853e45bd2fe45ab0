"""A policy of your own: the job that has had the least CPU so far goes first.

cpushare replay --policy examples/least_served_policy.py:LeastServed --policy cpushare --policy fair
"""

from scheduler.policy.strategy import Order, Strategy, Waiting

CHARGE_SECONDS = 30  # each running pod counts as this much service to come, so that jobs take turns


class LeastServed(Strategy):
    def order(self, waiting: Waiting) -> Order:
        service = waiting.job_attained + CHARGE_SECONDS * waiting.job_running
        return Order(key=service, step=CHARGE_SECONDS * waiting.request)
