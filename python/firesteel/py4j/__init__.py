"""Only the exceptions of Py4J, which has no JVM to talk to here."""
