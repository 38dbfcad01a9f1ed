"""The exceptions by which scripts catch a failed RDD job, and ours that are both those and PySpark's."""

from pyspark import errors

# Importing MLlib wraps this.
smart_decode = str


class Py4JError(Exception):
    pass


class Py4JJavaError(Py4JError):
    @property
    def java_exception(self) -> Exception:
        return self


class PythonException(errors.PythonException, Py4JJavaError):
    pass


class PySparkRuntimeError(errors.PySparkRuntimeError, Py4JJavaError):
    pass
