"""The work itself, written once for the Python API, the command line and the service."""
