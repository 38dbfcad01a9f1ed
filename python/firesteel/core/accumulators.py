"""The driver's side of an accumulator. In a task it is PySpark's own class, whose total the worker reports."""

import pickle
import threading
from typing import Any

from pyspark import accumulators
from pyspark.accumulators import Accumulator, AccumulatorParam

from firesteel import _native


class DriverAccumulator(Accumulator[Any]):
    def __init__(self, handle: _native.Accumulator, value: Any, accum_param: AccumulatorParam[Any] | None) -> None:
        if accum_param is None:
            if not isinstance(value, int | float | complex):
                raise TypeError(f"No default accumulator param for type {type(value)}. Pass an AccumulatorParam.")
            zero = 0 if isinstance(value, int) else 0.0 if isinstance(value, float) else 0j
            accum_param = accumulators.AddingAccumulatorParam(zero)
        self._handle, self._lock, self._total = handle, threading.Lock(), value
        super().__init__(handle.id, value, accum_param)

    @property
    def _value(self) -> Any:
        """Tasks' amounts wait in the runtime, and are added whenever the total is read."""
        with self._lock:
            for amount in self._handle.take_updates():
                self._total = self.accum_param.addInPlace(self._total, pickle.loads(amount))
            return self._total

    @_value.setter
    def _value(self, value: Any) -> None:
        self._total = value

    @property
    def value(self) -> Any:
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        with self._lock:
            self._handle.take_updates()
            self._total = value
