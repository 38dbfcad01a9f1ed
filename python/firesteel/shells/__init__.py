"""`firesteel shell` and `firesteel sql`."""
