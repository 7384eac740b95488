# Needed only where numprobe runs from a checkout. pytest finds an installed one by itself.
pytest_plugins = ["numprobe.pytest_plugin"]
