"""The agent runs this, in the warm interpreter if it can, for the first request to run code."""

from cloche_interpreter.zygote import main

main()
