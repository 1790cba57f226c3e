"""The workloads in other frameworks. Each framework is imported only by the process that measures it."""
