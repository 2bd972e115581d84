"""Where a worker gets its time: from a broker, from the host, or from a fake clock."""
