"""Run code, record what it saves and writes, and report the faults. Imports only torch."""
