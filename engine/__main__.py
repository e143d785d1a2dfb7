from vakra_engine.cli.main import main

main()
