"""Cancellable calls in both directions, over a connection between two of the server's processes.

Messages are pickled, so only the server's own user may be able to open the connection.
"""

import contextvars
import pickle
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from itertools import count
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, NamedTuple

from sigmafuse.core.cancellation import CancellableWork, cancel_event
from sigmafuse.core.errors import SigmafuseError
from sigmaserve.telemetry.logs import event_logger, get_failure_fields

# It starts the call of a method with its arguments, and must not block.
Dispatcher = Callable[[str, tuple[Any, ...]], Future[Any]]

_CANCEL_POLL_SECONDS = 0.1


class RemoteError(RuntimeError):
    """The other process has ended, or has logged an unexpected error."""


class _Call(NamedTuple):
    id: int
    method: str
    arguments: tuple[Any, ...]


class _Reply(NamedTuple):
    id: int
    value: Any
    error: BaseException | None


class _Cancel(NamedTuple):
    id: int


class Channel:
    """It is thread-safe, and starting a call never blocks. `closed` completes at disconnection."""

    def __init__(self, connection: Connection, dispatch: Dispatcher) -> None:
        self.closed = Future[None]()
        self._connection, self._dispatch = connection, dispatch
        self._call_ids = count()
        self._lock = Lock()
        self._is_open = True
        self._outgoing_calls: dict[int, Future[Any]] = {}
        self._incoming_calls: dict[int, CancellableWork] = {}
        self._outbox = SimpleQueue[_Call | _Reply | _Cancel | None]()
        self._sender = Thread(target=self._send_messages, name="sender", daemon=True)
        self._sender.start()
        Thread(target=self._receive_messages, name="receiver", daemon=True).start()

    @property
    def has_incoming_calls(self) -> bool:
        return bool(self._incoming_calls)

    def start_call(self, method: str, *arguments: object) -> Future[Any]:
        return self._send_call(method, arguments)[1]

    def call(self, method: str, *arguments: object) -> Any:
        """Return the result. A cancellation is forwarded, but the call lasts until its reply."""
        call_id, future = self._send_call(method, arguments)
        if event := cancel_event.get():
            while wait([future], _CANCEL_POLL_SECONDS).not_done:
                if event.is_set():
                    self._outbox.put(_Cancel(call_id))
                    break
        return future.result()

    def has_stuck_call(self, timeout_seconds: float) -> bool:
        """Return whether an incoming call still runs `timeout_seconds` after its cancellation."""
        return any(call.is_stuck(timeout_seconds) for call in self._incoming_calls.copy().values())

    def _send_call(self, method: str, arguments: tuple[Any, ...]) -> tuple[int, Future[Any]]:
        call_id, future = next(self._call_ids), Future[Any]()
        with self._lock:
            if self._is_open:
                self._outgoing_calls[call_id] = future
                self._outbox.put(_Call(call_id, method, arguments))
            else:
                future.set_exception(RemoteError("the other process has ended"))
        return call_id, future

    def _send_messages(self) -> None:
        """Send all queued messages in one write, which saves system calls under load."""
        with suppress(OSError):  # the receiver notices the disconnection too
            while self._is_open:
                messages = [self._outbox.get()]
                messages += [self._outbox.get() for _ in range(self._outbox.qsize())]
                self._connection.send_bytes(pickle.dumps(messages, pickle.HIGHEST_PROTOCOL))
                del messages  # they may hold large arrays

    def _receive_messages(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self._handle_messages(pickle.loads(self._connection.recv_bytes()))
        finally:
            self._end_calls()

    def _handle_messages(self, messages: list[_Call | _Reply | _Cancel]) -> None:
        for message in messages:
            if isinstance(message, _Call):
                contextvars.Context().run(self._start_incoming_call, message)
            elif isinstance(message, _Cancel):
                if call := self._incoming_calls.get(message.id):
                    call.cancel()
            elif message.error:
                self._outgoing_calls.pop(message.id).set_exception(message.error)
            else:
                self._outgoing_calls.pop(message.id).set_result(message.value)

    def _start_incoming_call(self, message: _Call) -> None:
        call = self._incoming_calls[message.id] = CancellableWork()
        cancel_event.set(call.cancel_event)
        future = self._dispatch(message.method, message.arguments)
        future.add_done_callback(partial(self._send_reply, message.id))

    def _send_reply(self, call_id: int, future: Future[Any]) -> None:
        error = future.exception()
        if error and not isinstance(error, SigmafuseError | RemoteError):
            # Its message may quote the input, and its type may not be picklable.
            event_logger.error("failure", extra=get_failure_fields(error))
            error = RemoteError(f"the other process has logged a {type(error).__name__}")
        self._outbox.put(_Reply(call_id, None if error else future.result(), error))
        del self._incoming_calls[call_id]

    def _end_calls(self) -> None:
        with self._lock:
            self._is_open = False
        for future in self._outgoing_calls.values():
            future.set_exception(RemoteError("the other process has ended"))
        for call in self._incoming_calls.copy().values():
            call.cancel()
        self._outbox.put(None)  # wakes the sender
        self._sender.join()
        self._connection.close()
        self.closed.set_result(None)
