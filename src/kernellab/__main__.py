import sys

from kernellab._cli.main import main

sys.exit(main())
