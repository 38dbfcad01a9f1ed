"""DataFrames and RDDs in one job: the busiest routes, and the airports that matter most.

It imports only pyspark, so it runs unchanged with `firesteel submit` and with `spark-submit`.
"""

import random
import tempfile
from operator import add
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

AIRPORTS = ["ATL", "DXB", "LHR", "HND", "DFW", "IST", "DEL", "CDG", "SIN", "GRU", "JNB", "SYD", "YYZ", "MEX", "KEF"]
FLIGHTS = 200_000
DAMPING = 0.85


def write_flights(path: Path) -> None:
    """Writes made-up flights, with more of them at the airports that come first in the list."""
    rng = random.Random(1)
    weights = [1 / (place + 2) for place in range(len(AIRPORTS))]
    with path.open("w") as out:
        out.write("day,origin,destination,passengers,delay\n")
        for origin, destination in zip(*(rng.choices(AIRPORTS, weights, k=FLIGHTS) for _ in range(2))):
            if origin != destination:
                day = f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
                out.write(f"{day},{origin},{destination},{rng.randint(40, 400)},{rng.expovariate(0.1) - 5:.1f}\n")


def rank_airports(routes: DataFrame) -> list[tuple[str, float]]:
    """PageRank, in which an airport passes its rank on in proportion to its passengers."""

    def shares(links: list[tuple[str, int]], rank: float) -> list[tuple[str, float]]:
        total = sum(passengers for _, passengers in links)
        return [(destination, rank * passengers / total) for destination, passengers in links]

    links = routes.rdd.map(lambda row: (row.origin, (row.destination, row.passengers))).groupByKey(5)
    cached = links.mapValues(sorted).cache()
    ranks = cached.mapValues(lambda _: 1.0)
    for _ in range(10):
        received = cached.join(ranks, 5).values().flatMap(lambda pair: shares(*pair))
        ranks = received.reduceByKey(add, 5).mapValues(lambda rank: 1 - DAMPING + DAMPING * rank)
    return list(ranks.top(5, key=lambda pair: pair[1]))


def main(folder: Path) -> None:
    write_flights(folder / "flights.csv")
    spark = SparkSession.builder.appName("flights").getOrCreate()
    flights = spark.read.option("header", "true").option("inferSchema", "true").csv(str(folder / "flights.csv"))
    flights.printSchema()

    spark.conf.set("spark.sql.shuffle.partitions", "5")
    by_delay = flights.sort(F.desc("delay"), "day", "origin")
    by_delay.explain()
    print("The longest delays:", *by_delay.take(3), sep="\n")

    routes = flights.groupBy("origin", "destination").agg(
        F.count("*").alias("flights"),
        F.sum("passengers").alias("passengers"),
        F.round(F.avg("delay"), 2).alias("mean_delay"),
    )
    print("\nThe busiest routes:")
    routes.sort(F.desc("passengers")).show(5)

    print("Airports by PageRank:")
    for airport, rank in rank_airports(routes):
        print(f"{airport} {rank:.3f}")
    spark.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
