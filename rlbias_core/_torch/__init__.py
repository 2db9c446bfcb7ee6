"""All handling of a user's module: calling it, its inputs, precision, devices, seeds, and the probe.

We call the module itself, and never a copy of it, which a closure would not follow. Where other parameters or another
precision are needed, it holds them for the length of a call. Every shortcut is first probed against its plain pass.
"""
