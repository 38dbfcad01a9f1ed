"""Runs PySpark programs, RDDs and DataFrames alike, with no JVM."""

from firesteel.activation import activate

__all__ = ["activate"]
