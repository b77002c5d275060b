from ipcpipe_services.cli import main

main()
