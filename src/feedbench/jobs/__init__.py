"""Runs jobs. All that touches a framework or a user's code is a job in child processes.

A *job* (job.py) is a picklable object with a `run` method. A *Runner* (runner.py) forks each job's
processes from a *fork server* that has done the slow imports, and watches them. A *CommandRun*
(run.py) is one use of a command: it opens a Runner, and keeps a log and a result.
"""
