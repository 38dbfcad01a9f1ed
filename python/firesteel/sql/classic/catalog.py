"""The members of `spark.catalog` whose results differ in the client."""

from typing import Any

from pyspark.sql.connect.catalog import Catalog

from firesteel.sql.classic import overrides


@overrides(Catalog)
def createTable(old: Any, catalog: Any, tableName: str, *args: Any, **options: Any) -> Any:
    """The client's DataFrame would create the table again at each action."""
    old(catalog, tableName, *args, **options)
    return catalog._sparkSession.table(tableName)
