from leakgrid.cli import main

main()
