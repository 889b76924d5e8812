from raenv.cli import main

main()
