from hardwon.ops.cli import main

main()
