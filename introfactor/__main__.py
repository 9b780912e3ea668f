from introfactor.cli import main

main()
