from ggufprobe.cli.main import main

main()
