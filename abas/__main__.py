from abas.cli.main import main

main()
