"""The warm templates import this, to shorten what a job does only to make its figures steady."""

from feedbench.commands.compare.jobs import side
from feedbench.jobs import fork_server

assert side._FLAT_OUT_S and fork_server._POLL_S  # or a new name would leave these unused
side._FLAT_OUT_S, fork_server._POLL_S = 0.05, 0.01
