"""How against_rivals.py checks, tunes, times and weighs its contenders."""
