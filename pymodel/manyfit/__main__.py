from manyfit.cli import main

main()
