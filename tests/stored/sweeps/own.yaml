name: mine
description: Mine.
interval: 1s
events: [cycles, instructions]
