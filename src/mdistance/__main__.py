from mdistance.cli.main import main

main()
