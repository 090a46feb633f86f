"""The command line, the settings, and the wiring of the two runtimes."""
