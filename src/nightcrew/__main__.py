from nightcrew.cli.main import main

main()
