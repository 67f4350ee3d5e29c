"""Join what several threads ask of a backbone into the large batches that a GPU needs."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future

import torch
from torch import Tensor


class Batcher:
    """Whoever finds the backbone free runs it for all who wait. No one waits for a batch to fill."""

    def __init__(self, backbone: Callable[[Tensor], Tensor], batch_size: int) -> None:
        self._backbone, self._batch_size = backbone, batch_size
        self._waiting: deque[tuple[Tensor, Future[Tensor]]] = deque()
        self._turn = threading.Lock()

    def __call__(self, pictures: Tensor) -> Tensor:
        own: Future[Tensor] = Future()
        self._waiting.append((pictures, own))
        while not own.done():
            with self._turn:
                if not own.done():
                    self._run()
        return own.result()

    def _run(self) -> None:
        taken = [self._waiting.popleft()]
        while self._waiting and sum(len(each) for each, _ in [*taken, self._waiting[0]]) <= self._batch_size:
            taken.append(self._waiting.popleft())
        try:
            parts = self._backbone(torch.cat([each for each, _ in taken])).split([len(each) for each, _ in taken])
        except BaseException as error:
            for _, future in taken:
                future.set_exception(error)
        else:
            for (_, future), part in zip(taken, parts, strict=True):
                future.set_result(part)
