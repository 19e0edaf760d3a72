from sigmaserve.cli import main

main()
