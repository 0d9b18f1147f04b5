"""The built-in ops. They use the public API only, so any of them can be copied as a start."""
