"""The programs behind the `ipcpipe` command. Only `plugins` is public."""
