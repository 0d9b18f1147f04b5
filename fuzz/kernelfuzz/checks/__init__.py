"""One check a file. A check looks at what a call left behind and returns a Failure or None."""
