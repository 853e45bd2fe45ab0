from scheduler.support import tasks


async def test_a_side_task_that_fails_is_counted_and_starts_again(monkeypatch):
    monkeypatch.setattr(tasks, "RESTART_SECONDS", 0)
    divisors, failures = [1, 0, 0], []

    async def work():
        divmod(1, divisors.pop())

    await tasks.restarting(work, lambda: failures.append(len(divisors)))
    assert failures == [2, 1] and not divisors
