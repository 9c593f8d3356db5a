from contract_gateway.cli.main import main

main()
