from pystreams.cli import main

main()
