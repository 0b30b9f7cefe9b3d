"""Does one process's work for the GPU in the order of its calls, while the process goes on."""

import threading
from collections import deque
from collections.abc import Callable

Task = Callable[[], None]

_MOST_PENDING = 1024  # A driver, too, blocks a host that runs this far ahead.


class WorkQueue:
    """Each task gets a ticket, counted from 1. One task runs at a time.

    Attributes:
        waiters: How many threads of the process are blocked on it.
    """

    def __init__(self, perform: Callable[[Task], None]) -> None:
        """`perform` runs a task, and raises nothing."""
        self._perform = perform
        self._pending: deque[Task] = deque()
        lock = threading.Lock()
        self._has_work, self._has_progressed = threading.Condition(lock), threading.Condition(lock)
        self._has_waiter = threading.Condition(lock)
        self._is_busy = self._has_worker = self._is_closed = False
        self.issued = self.done = self.waiters = 0

    def add(self, task: Task, *, may_run_here: bool = False) -> int:
        """With `may_run_here`, an idle queue runs it at once, which spares a change of thread."""
        if self.issued - self.done >= _MOST_PENDING:
            self.wait(self.issued - _MOST_PENDING // 2)
        with self._has_work:
            self.issued += 1
            ticket = self.issued
            if not (may_run_here and self.done == ticket - 1):
                self._pending.append(task)
                self._wake_worker()
                return ticket
            self._is_busy = True
        self._run(task)
        return ticket

    def add_from_task(self, task: Task) -> None:
        """A running task must not wait for room."""
        with self._has_work:
            self.issued += 1
            self._pending.append(task)
            self._wake_worker()

    def wait(self, ticket: int, seconds: float | None = None) -> bool:
        """Return whether its task, and so every earlier one, is done."""
        if self.done < ticket:
            with self._has_progressed:
                self.waiters += 1
                self._has_waiter.notify()
                self._has_progressed.wait_for(lambda: self.done >= ticket, seconds)
                self.waiters -= 1
        return self.done >= ticket

    def pause(self, seconds: float) -> None:
        """A running task lets this time pass, unless some thread waits for the queue."""
        with self._has_waiter:
            self._has_waiter.wait_for(lambda: self.waiters, seconds)

    def close(self) -> None:
        """Its thread ends once nothing is pending."""
        with self._has_work:
            self._is_closed = True
            self._has_work.notify()

    def _wake_worker(self) -> None:
        if not self._has_worker:
            self._has_worker = True
            threading.Thread(target=self._work, daemon=True).start()
        self._has_work.notify()

    def _work(self) -> None:
        while True:
            with self._has_work:
                while self._is_busy or not self._pending:
                    if self._is_closed and not self._pending:
                        self._has_worker = False
                        return
                    self._has_work.wait()
                self._is_busy, task = True, self._pending.popleft()
            self._run(task)
            del task

    def _run(self, task: Task) -> None:
        self._perform(task)
        with self._has_work:
            self._is_busy = False
            self.done += 1
            if self.waiters:
                self._has_progressed.notify_all()
            if self._pending:
                self._has_work.notify()
