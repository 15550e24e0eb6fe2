"""Starts raftline's processes and clusters, for the Python suites in `tests` and for `benches/compare`.

| Module | Holds |
|---|---|
| `waiting` | Waiting until a condition holds, and `Failure` |
| `processes` | Commands that run to their end, and child processes with their logs |
| `addresses` | Free loopback addresses, and HTTP probes |
| `cli` | The binary under test: a node's arguments, and the command line as a client |
| `cluster` | A plain cluster on loopback |
| `secured` | Certificates, logins, and a cluster with TLS and authentication |
| `provider` | An OpenID Connect provider, and a secured cluster that takes its tokens |
| `benchmarks` | The command line and the table of a suite's benchmark |

A suite whose nodes are processes on loopback subclasses `Cluster`. One that places its nodes itself, as in
network namespaces or beside Kafka's, uses the modules below it.

Only the standard library may be imported here, because the benchmark runs with nothing installed. Nor is
this package installed: `tests/pyproject.toml` tells pytest and mypy where it is, and a script extends its
own path.
"""
