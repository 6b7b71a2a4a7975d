from samestream.cli import main

main()
