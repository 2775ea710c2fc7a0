from dgtune.cli.main import main

main()
