"""`python -m aoe.benchmark`, which checks and times AOE on this machine's GPU and cores."""
