from fts_bench.cli import main

main()
