"""What the run commands make of launches: the findings that count, gates and summaries."""
