from ipcpipe_services.launch import main

main()
