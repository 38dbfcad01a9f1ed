"""The task context of a barrier stage."""

from pyspark.taskcontext import BarrierTaskContext, BarrierTaskInfo

from firesteel import _native


class WorkerBarrierContext(BarrierTaskContext):
    _connection: _native.Worker | None = None
    _gang = 0

    def allGather(self, message: str = "") -> list[str]:
        if not isinstance(message, str):
            raise TypeError(f"The message must be a str, not {type(message).__name__}.")
        assert self._connection
        return self._connection.all_gather(message)

    def barrier(self) -> None:
        self.allGather()

    def getTaskInfos(self) -> list[BarrierTaskInfo]:
        return [BarrierTaskInfo("127.0.0.1:0")] * self._gang
