"""From what a user asks for to a run. The command line, the Python calls and the pytest plugin all start here."""
