"""What scripts written for classic PySpark rely on, where it needs a process of its own."""


def test_functions_declared_before_the_session_outlive_it(submit, master):
    script = """
        import pandas as pd
        from pyspark.sql import SparkSession
        from pyspark.sql.functions import UserDefinedFunction, pandas_udf, udf, udtf

        # With no session to ask, Spark does not use Arrow, and an int is then no double.
        pickled, constructed = udf(lambda n: 1, "double"), UserDefinedFunction(lambda n: n, "long")

        @pandas_udf("long")
        def twice(values: pd.Series) -> pd.Series:
            return 2 * values

        @udtf(returnType="id long")
        class Three:
            def eval(self):
                yield (3,)

        for _ in range(2):
            with SparkSession.builder.getOrCreate():
                print(tuple(Three().select(pickled("id"), constructed("id"), twice("id")).first()))
    """
    assert submit(script, "--master", master).stdout == "(None, 3, 6)\n" * 2


def test_classes_imported_before_the_session_are_the_ones_in_use(submit):
    script = """
        from pyspark.errors.exceptions.captured import AnalysisException
        from pyspark.sql import DataFrameWriter, GroupedData, SparkSession
        from pyspark.sql.classic.dataframe import DataFrame

        DataFrameWriter.publish = lambda writer: "published"
        frame = SparkSession.builder.create().range(1)
        print(frame.write.publish(), isinstance(frame.groupBy(), GroupedData), isinstance(frame, DataFrame))
        try:
            frame.select("absent")
        except AnalysisException as error:
            print(error.getCondition())
    """
    assert submit(script).stdout == "published True True\nUNRESOLVED_COLUMN.WITH_SUGGESTION\n"


def test_values_are_in_the_process_zone_and_pandas_in_the_sessions(submit):
    script = """
        import os, time
        from datetime import datetime
        from pyspark.sql import SparkSession

        os.environ["TZ"] = "America/New_York"
        time.tzset()
        spark = SparkSession.builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
        frame = spark.createDataFrame([(datetime(2020, 7, 1),)], ["t"])
        print(frame.first().t, frame.selectExpr("string(t)").first()[0], frame.toPandas().t[0], sep="|")
    """
    assert submit(script).stdout == "2020-07-01 00:00:00|2020-07-01 04:00:00|2020-07-01 04:00:00\n"


def test_an_added_module_reaches_udfs(submit, tmp_path):
    module = tmp_path / "library" / "rates.py"
    module.parent.mkdir()
    module.write_text("RATE = 41")
    script = """
        import sys
        from pyspark.sql import SparkSession, functions as F

        spark = SparkSession.builder.getOrCreate()
        spark.addArtifacts(sys.argv[1], pyfile=True)
        print(spark.range(1).select(F.udf(lambda: __import__("rates").RATE)()).first()[0])
    """
    assert submit(script, args=[module]).stdout == "41\n"
