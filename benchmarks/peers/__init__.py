"""One job, done by ipcpipe and by its peers: host bytes, to a kernel in each of N processes."""
