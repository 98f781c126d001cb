"""The rules of `profile`, one in each file. `registry` lists them, and says how to add one."""
