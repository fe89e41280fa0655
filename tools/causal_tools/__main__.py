from causal_tools.cli import main

main()
