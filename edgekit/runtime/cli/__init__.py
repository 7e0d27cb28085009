"""The command line of runtime.pyz, and the calls that edgekit makes on a device."""
