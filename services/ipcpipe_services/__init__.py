"""The programs behind the `ipcpipe` command. Private: the command line is the interface."""
