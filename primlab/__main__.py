"""`python -m primlab`"""

import sys

from primlab.cli import main

sys.exit(main())
