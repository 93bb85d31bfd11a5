"""Records the ATen calls of a training step into a dump, for `aoe.set_aoe` and `aoe.dump`."""
