"""What users pass becomes checked `Rows`."""
