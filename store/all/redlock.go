package all

import _ "github.com/dlock/dlock/store/redlock" // redlock://
