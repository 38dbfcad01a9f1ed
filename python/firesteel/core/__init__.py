"""What `pyspark-client` leaves out, under the same module names as `pyspark.core`."""
