from gputool.app import main

main()
