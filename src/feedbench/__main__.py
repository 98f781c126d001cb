from feedbench.cli import app

app(prog_name="feedbench")
