package all

import _ "github.com/dlock/dlock/store/redis" // redis://
