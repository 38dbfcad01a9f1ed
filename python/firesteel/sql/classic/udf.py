"""How user-defined functions are pickled and registered."""

from typing import Any

from pyspark.sql import udf as classic
from pyspark.sql.connect.functions.builtin import _to_col
from pyspark.sql.connect.proto import PythonUDF
from pyspark.sql.connect.udf import UDFRegistration, UserDefinedFunction, _create_udf

from firesteel.sql.classic import overrides


@overrides(UserDefinedFunction)
def __call__(old: Any, udf: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function is pickled once, with the values that its variables have at its first use."""
    column = old(udf, *map(_to_col, args), **{name: _to_col(value) for name, value in kwargs.items()})
    function = column._expr._function
    if "_encoded" not in vars(udf):
        udf._encoded = function.to_plan(None).SerializeToString()
    function.to_plan = lambda client: PythonUDF.FromString(udf._encoded)
    return column


# Older scripts construct this class themselves.
for _name in "__call__", "_build_common_inline_user_defined_function":
    setattr(classic.UserDefinedFunction, _name, vars(UserDefinedFunction)[_name])


@overrides(UDFRegistration)
def register(old: Any, registration: Any, name: str, f: Any, returnType: Any = None) -> Any:
    """The function that comes back has the new name."""
    f = old(registration, name, f, returnType)
    return _create_udf(f.func, f.returnType, f.evalType, name, f.deterministic)
