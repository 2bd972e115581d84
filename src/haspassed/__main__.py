from haspassed.cli import main

main()
